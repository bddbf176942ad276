"""The package that scripts import as `caffe2.python.layers`. A layer maps a record to a record."""

from c2conv.compat import submodules_of

__getattr__ = submodules_of(__name__)
