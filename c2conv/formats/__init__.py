"""Files to and from nets, weights and arrays."""
