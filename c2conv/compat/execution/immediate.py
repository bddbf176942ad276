"""Immediate mode, in which each operator runs as it is created, in a workspace of its own."""

from __future__ import annotations

import shutil
import tempfile
from typing import Any

from c2conv.compat.execution.state import RunError, Store
from c2conv.compat.execution.workspaces import Workspace
from c2conv.netdef.schema import DeviceOption, OperatorDef

_workspace: Workspace | None = None


def _current() -> Workspace:
    if _workspace is None:
        raise RunError("immediate mode is off. Call StartImmediate first")
    return _workspace


def StartImmediate(i_know: bool = False) -> None:
    global _workspace
    StopImmediate()
    _workspace = Workspace(store=Store(tempfile.mkdtemp()))


def StopImmediate() -> None:
    global _workspace
    if _workspace is not None:
        shutil.rmtree(_workspace.store.root)
        _workspace = None


def IsImmediate() -> bool:
    return _workspace is not None


def root_folder() -> str:
    return "" if _workspace is None else _workspace.store.root


def ImmediateBlobs() -> list[str]:
    return sorted(_current().blobs)


def RunOperatorImmediate(op: OperatorDef) -> None:
    _current().run(op)


def FetchImmediate(name: object) -> Any:
    return _current().fetch_blob(name)


def FeedImmediate(name: object, arr: Any, device_option: DeviceOption | None = None) -> bool:
    return _current().feed_blob(name, arr, device_option)
