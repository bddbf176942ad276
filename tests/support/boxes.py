"""Random boxes for the recipes of the detection operators."""

import numpy as np

from tests.support.recipes import floats


def upright(count, extent=40.0, largest=25.0):
    """Corners, some of which lie outside an image of that extent."""
    corners = floats(count, 2, low=-0.15 * extent, high=0.9 * extent)
    return np.hstack([corners, corners + floats(count, 2, low=0.2, high=largest)])


def rotated(count, extent=40.0, largest=25.0):
    centres, sizes = floats(count, 2, low=0, high=extent), floats(count, 2, low=1, high=largest)
    return np.hstack([centres, sizes, floats(count, 1, low=-180, high=180)])


def of_images(images, boxes):
    return np.hstack([np.array(images, "float32").reshape(-1, 1), boxes])
