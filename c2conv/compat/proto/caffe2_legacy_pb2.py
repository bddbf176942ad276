"""The message in which Caffe's databases hold an image and its label."""

from c2conv.compat import missing_from
from c2conv.netdef.schema import CaffeDatum

__all__ = ["CaffeDatum"]

__getattr__ = missing_from(__name__)
