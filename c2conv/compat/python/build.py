"""How Caffe2 was built. Scripts print this, or ask it whether operators are checked."""

from c2conv.compat import missing_from

CAFFE2_NO_OPERATOR_SCHEMA = False
build_options: dict[str, str] = {}
"""It is empty, since c2conv has no compile-time options."""

__getattr__ = missing_from(__name__)
