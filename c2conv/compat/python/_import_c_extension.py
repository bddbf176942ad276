"""Caffe2's extension module, which scripts also know as `workspace.C`."""

from c2conv.compat.python import workspace


def __getattr__(name: str) -> object:
    if name.startswith("__"):  # such as __path__, which would make this module a package
        raise AttributeError(name)
    return getattr(workspace.C, name)
