"""Inputs that the cases of the recommender families share."""

import numpy as np

from tests.support.recipes import floats, i32, integers

LENGTHS = i32([2, 0, 0, 4, 1, 0])
ITEMS = int(LENGTHS.sum())
NO_LENGTHS = i32([])


def ids(rows, count=ITEMS, dtype="int64"):
    return integers(count, low=0, high=rows, dtype=dtype)


def codes(*shape):
    return integers(*shape, low=0, high=256, dtype="uint8")


def fused(rows, width, bits):
    """The first row's scale is subnormal as a float16, and the second's is 0."""
    scales = floats(rows, 2, low=-0.1, high=0.1, dtype="float32" if bits == 8 else "float16")
    scales[:2, 0] = 3e-5, 0
    return np.hstack([codes(rows, width * bits // 8), scales.view("uint8")])
