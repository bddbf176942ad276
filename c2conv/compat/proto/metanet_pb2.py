"""The message that describes a predictor: its nets, and the roles of its blobs."""

from c2conv.compat import missing_from
from c2conv.netdef.schema import MetaNetDef

BlobsMap, NetsMap, PlansMap = MetaNetDef.BlobsMap, MetaNetDef.NetsMap, MetaNetDef.PlansMap
ModelInfo, StringMap = MetaNetDef.ModelInfo, MetaNetDef.StringMap

__getattr__ = missing_from(__name__)
