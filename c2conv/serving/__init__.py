"""The inference server: the Open Inference Protocol over HTTP and gRPC, or on Ray Serve."""
