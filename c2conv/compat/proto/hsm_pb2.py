"""The messages that describe the tree of a hierarchical softmax."""

from c2conv.compat import missing_from
from c2conv.netdef.schema import HierarchyProto, NodeProto, PathNodeProto, PathProto, TreeProto

__all__ = ["HierarchyProto", "NodeProto", "PathNodeProto", "PathProto", "TreeProto"]

__getattr__ = missing_from(__name__)
