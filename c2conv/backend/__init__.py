"""Prepare and run models: loading, the partitioner and the engines."""
