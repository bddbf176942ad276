"""The CPU schedules, on channels-last images.

A kernel is a frozen dataclass that says all there is to know about its code, so equal layers share
one compilation and the disk cache needs no other key. Only `builder` imports TVM.
"""
