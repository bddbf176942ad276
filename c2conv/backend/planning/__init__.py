"""Where each operator runs: the partitioner, and the programs made of its regions."""
