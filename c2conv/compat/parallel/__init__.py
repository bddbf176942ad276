"""Build nets that train one model on several devices and shards. `data_parallel_model` uses it.

`replicas.py` names the devices' copies of a blob, and adds the operators that keep them equal.
`parameters.py`, `batch_norm.py` and `bmuf.py` use it on a model. The operators that reach other
shards run in `execution/collectives.py`.
"""
