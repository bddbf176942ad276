"""What each operator means: its arguments, and the types and shapes of its results.

A family's module decodes arguments once, for its kernels and its export rules alike.
"""
