"""Caffe2's data model: the protobuf schema, typed arguments, blobs and dataflow."""
