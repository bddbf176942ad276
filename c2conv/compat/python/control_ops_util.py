"""Add If and While operators to a net."""

from c2conv.compat import missing_from
from c2conv.compat.building.control_ops import add_if_op, add_while_op, get_external_blob_names

__all__ = ["add_if_op", "add_while_op", "get_external_blob_names"]

__getattr__ = missing_from(__name__)
