"""Turns a graph into a plan: kernel calls on one arena and one block of packed weights.

This needs no TVM, so a model whose kernels are in the cache loads without importing it.
"""
