"""The Int8 operators, in Caffe2's default (mobile) engine and in DNNLOWP."""
