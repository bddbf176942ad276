"""Reuse of memory: the executor's arena, and the sharing of blobs in a NetDef."""
