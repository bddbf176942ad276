"""Build the tree of a hierarchical softmax, and the paths that HSoftmax takes as its argument."""

from __future__ import annotations

from collections.abc import Iterable

from c2conv.compat import missing_from
from c2conv.netdef.schema import HierarchyProto, NodeProto, PathNodeProto, TreeProto

__getattr__ = missing_from(__name__)


def create_node_with_words(words: Iterable[int], name: str = "node") -> NodeProto:
    return NodeProto(name=name, word_ids=words)


def create_node_with_nodes(nodes: Iterable[NodeProto], name: str = "node") -> NodeProto:
    return NodeProto(name=name, children=nodes)


def create_hierarchy(tree_proto: TreeProto) -> HierarchyProto:
    """Give each node its rows of the weights, depth first, and return the path to each word."""
    hierarchy = HierarchyProto(size=0)

    def visit(node: NodeProto, path: list[PathNodeProto]) -> None:
        choices = [*node.children, *node.word_ids]
        node.offset = hierarchy.size
        hierarchy.size += len(choices)
        for target, choice in enumerate(choices):
            longer = [*path, PathNodeProto(index=node.offset, length=len(choices), target=target)]
            if isinstance(choice, NodeProto):
                visit(choice, longer)
            else:
                hierarchy.paths.add(word_id=choice, path_nodes=longer)

    visit(tree_proto.root_node, [])
    return hierarchy
