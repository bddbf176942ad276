"""Read and edit a MetaNetDef, whose fields are lists of keys with values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from c2conv.compat import missing_from
from c2conv.netdef.schema import Argument, MetaNetDef, NetDef, PlanDef

__getattr__ = missing_from(__name__)


def get_comp_name(string: str, name: str) -> str:
    """Return the key of one part of the model `name`. A database may hold several models."""
    return f"{string}_{name}" if name else string


def to_first_match_dict(kv_list: Iterable[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in kv_list:
        found.setdefault(entry.key, entry.value)
    return found


def GetNet(meta_net_def: MetaNetDef, key: str) -> NetDef | None:
    return to_first_match_dict(meta_net_def.nets).get(key)


def GetPlan(meta_net_def: MetaNetDef, key: str) -> PlanDef | None:
    return to_first_match_dict(meta_net_def.plans).get(key)


GetNetOriginal, GetPlanOriginal = GetNet, GetPlan


def GetBlobs(meta_net_def: MetaNetDef, key: str) -> Any:
    return to_first_match_dict(meta_net_def.blobs).get(key, [])


def GetBlobsByTypePrefix(meta_net_def: MetaNetDef, blob_type_prefix: str) -> list[str]:
    lists = (entry.value for entry in meta_net_def.blobs if entry.key.startswith(blob_type_prefix))
    return list(dict.fromkeys(blob for blobs in lists for blob in blobs))


def GetApplicationSpecificInfoDict(meta_net_def: MetaNetDef) -> dict[str, str]:
    return to_first_match_dict(meta_net_def.applicationSpecificInfo)


def GetApplicationSpecificInfo(meta_net_def: MetaNetDef, key: str) -> str | None:
    return GetApplicationSpecificInfoDict(meta_net_def).get(key)


def GetArgumentByName(net_def: NetDef, arg_name: str) -> Argument | None:
    return next((argument for argument in net_def.arg if argument.name == arg_name), None)


def AddNet(meta_net_def: MetaNetDef, net_name: str, net_def: NetDef) -> None:
    meta_net_def.nets.add(key=net_name, value=net_def)


def AddPlan(meta_net_def: MetaNetDef, plan_name: str, plan_def: PlanDef) -> None:
    meta_net_def.plans.add(key=plan_name, value=plan_def)


def AddBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[str]) -> None:
    if blob_name not in to_first_match_dict(meta_net_def.blobs):
        meta_net_def.blobs.add(key=blob_name)
    GetBlobs(meta_net_def, blob_name).extend(blob_def)


def ReplaceBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[str]) -> None:
    if blob_name not in to_first_match_dict(meta_net_def.blobs):
        raise AssertionError(f"there is no list of blobs {blob_name!r} to replace")
    GetBlobs(meta_net_def, blob_name)[:] = blob_def


def GetBlobsOrder(meta_net_def: MetaNetDef) -> Any:
    return meta_net_def.blobsOrder


def SetBlobsOrder(meta_net_def: MetaNetDef, blobs_order: Iterable[str]) -> None:
    meta_net_def.blobsOrder.extend(blobs_order)


def SetPreLoadBlobs(meta_net_def: MetaNetDef, pre_load_blobs: Iterable[str]) -> None:
    meta_net_def.preLoadBlobs.extend(pre_load_blobs)
