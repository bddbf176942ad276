"""The keys in a predictor's database and in its MetaNetDef. Files hold them, so they are fixed."""

from types import SimpleNamespace

from c2conv.compat import missing_from

META_NET_DEF = "!!META_NET_DEF"
PREDICTOR_DBREADER = "!!PREDICTOR_DBREADER"
PARAMETERS_BLOB_TYPE = "PARAMETERS_BLOB_TYPE"
INPUTS_BLOB_TYPE = "INPUTS_BLOB_TYPE"
OUTPUTS_BLOB_TYPE = "OUTPUTS_BLOB_TYPE"
GLOBAL_INIT_NET_TYPE = "GLOBAL_INIT_NET_TYPE"
PREDICT_INIT_NET_TYPE = "PREDICT_INIT_NET_TYPE"
PREDICT_NET_TYPE = "PREDICT_NET_TYPE"
TRAIN_INIT_PLAN_TYPE = "TRAIN_INIT_PLAN_TYPE"
TRAIN_PLAN_TYPE = "TRAIN_PLAN_TYPE"
SINGLE_PREDICTOR = "SINGLE_PREDICTOR"
MULTI_PREDICTOR = "MULTI_PREDICTOR"
SHAPE_INFO_BLOB = "SHAPE_INFO_BLOB"

predictor_constants = SimpleNamespace(**{k: v for k, v in globals().items() if k.isupper()})
"""The form in which scripts import them."""

__getattr__ = missing_from(__name__)
