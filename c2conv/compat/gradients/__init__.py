"""Build the operators that compute gradients, as Caffe2 names and orders them."""
