from caffe2.proto.hsm_pb2 import NodeProto, TreeProto

from tests.support.recipes import Weight, floats, single


def cases():
    deep = NodeProto(name="deep", offset=0, word_ids=[300, 4, 5])
    left = NodeProto(name="left", offset=3, children=[deep], word_ids=[1])
    right = NodeProto(name="right", offset=5, word_ids=[2, 3, 6, 7])
    root = NodeProto(name="root", offset=9, children=[left, right], word_ids=[0])
    tree = TreeProto(root_node=root).SerializeToString()
    layer = Weight(floats(12, 3) / 2), Weight(floats(12) / 2)
    yield single("HSoftmaxSearch", floats(4, 3), *layer, outputs=2, tree=tree, beam=1.5)
    yield single("HSoftmaxSearch", floats(3), *layer, outputs=2, tree=tree, beam=50.0, topN=20)
