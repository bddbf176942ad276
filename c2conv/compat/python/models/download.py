"""Read the models of Caffe2's zoo from the folder in which Caffe2 kept them. Nothing is fetched."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import c2conv
from c2conv.compat import missing_from
from c2conv.compat.execution.state import RunError, as_runtime_errors
from c2conv.errors import listed
from c2conv.netdef.schema import NetDef

_FILES = ("init_net.pb", "predict_net.pb", "value_info.json")

__getattr__ = missing_from(__name__)


class ModelDownloader:
    def __init__(self, model_env_name: str = "CAFFE2_MODELS") -> None:
        self.model_env_name = model_env_name

    def _model_dir(self, model: str) -> str:
        home = Path(os.environ.get("CAFFE2_HOME", "~/.caffe2")).expanduser()
        return str(Path(os.environ.get(self.model_env_name, home / "models"), model))

    @as_runtime_errors()
    def get_c2_model(self, model_name: str) -> tuple[NetDef, NetDef, dict[str, Any]]:
        """Return the init net, the predict net, and the types and shapes of the inputs."""
        folder = Path(self._model_dir(model_name))
        if missing := [name for name in _FILES if not (folder / name).is_file()]:
            raise RunError(f"c2conv downloads no models. Put {listed(missing)} in {str(folder)!r}")
        init_net, predict_net = (c2conv.load_net(folder / name) for name in _FILES[:2])
        init_net.name, predict_net.name = f"{model_name}_init", model_name
        return init_net, predict_net, json.loads((folder / _FILES[2]).read_bytes())
