"""Where models lie on disk: one file, one folder, or a repository in Triton's layout."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from c2conv.errors import FileError, listed
from c2conv.formats.folders import find_checkpoints, find_nets, find_weights, folder_files
from c2conv.formats.nets import is_compiled, is_onnx
from c2conv.netdef.blobs import Array
from c2conv.serving.config import CONFIG_FILE, Config
from c2conv.serving.settings import Settings

COMPILED_SUFFIX = ".c2m"
_MODEL_SUFFIXES = (".pb", ".pbtxt", ".netdef", ".onnx", ".mdl", ".pkl", COMPILED_SUFFIX)
_USUAL_STEMS = ("model", "predict_net")
_VERSION = re.compile(r"0|[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Source:
    """One version of a model, as `prepare` takes it."""

    name: str
    version: str
    path: Path
    config: Config
    init_net: Path | None = None
    """The weights, where `path` is one net of several in its folder."""
    pickled: Array | None = None
    """The bytes of the model as another machine has read it, in which case no file is read here."""


class Layout:
    """Finds the models under a path. It reads the disk at each call, so it sees new ones."""

    def __init__(self, settings: Settings) -> None:
        self._root = Path(os.path.abspath(settings.path))
        self._allows_compiled = settings.options.get("allow_machine_code", False)
        self._has_init_net = settings.init_net is not None
        if not os.path.exists(self._root):
            raise FileError(f"cannot read {settings.path!r}: it does not exist. Check the path")
        if not (self._root.is_file() or self._root.is_dir()):
            raise FileError(
                f"{settings.path!r} is a pipe or a device, and the server reads a model again "
                "after a crash. Save it to a file"
            )
        self.is_repository = _is_repository(self._root)
        for_one_model = settings.name, settings.init_net, settings.value_info, settings.outputs
        if self.is_repository and any(for_one_model):
            raise FileError(
                f"{settings.path!r} is a repository, and --name, --init-net, --input and "
                f"--outputs are for one model. Put them in each model's {CONFIG_FILE}"
            )
        folder = self._root if self._root.is_dir() else self._root.parent
        is_version = _VERSION.fullmatch(folder.name)
        self._name = settings.name or (folder.parent if is_version else folder).name or "model"

    def names(self) -> list[str]:
        if not self.is_repository:
            return [self._name]
        return [folder.name for folder in _subfolders(self._root) if folder.name.isprintable()]

    def sources(self, name: str) -> list[Source]:
        """Return the versions to serve, oldest first, of a model that `names` lists."""
        if self._root.is_file():
            return [Source(name, "1", self._root, Config())]
        folder = self._inside(self._root / name) if self.is_repository else self._root
        config = Config(self._inside(folder / CONFIG_FILE))
        versions = _versions(folder)
        # As in Triton, numbered folders take precedence over files beside them.
        if _holds_model(folder) and not any(_is_version(v, config) for v in versions.values()):
            versions = {}
        versions = versions or {1: folder}
        sources = []
        for number in config.versions(versions):
            path, init_net = self._model_in(versions[number], config)
            sources.append(Source(name, str(number), path, config, init_net))
        return sources

    def _inside(self, path: Path) -> Path:
        real, root = Path(os.path.realpath(path)), os.path.realpath(self._root)
        if self.is_repository and not real.is_relative_to(root):
            shown = str(path.relative_to(self._root))
            raise FileError(f"{shown!r} links to a place outside the repository. Copy it in")
        return path

    def _model_in(self, folder: Path, config: Config) -> tuple[Path, Path | None]:
        """Return the model in a version's folder, and its weights if those are a choice too."""
        files = {path.name: self._inside(path) for path in folder_files(self._inside(folder))}
        if config.file_name:
            if config.file_name not in files:
                raise FileError(f"{CONFIG_FILE} names {config.file_name!r}, which is missing")
            named = files[config.file_name]
            is_whole = is_onnx(named) or is_compiled(named) or self._has_init_net
            return named, None if is_whole else find_weights(named)
        compiled, onnx = (
            [path for path in files.values() if path.suffix == suffix]
            for suffix in (COMPILED_SUFFIX, ".onnx")
        )
        if compiled and self._allows_compiled:
            return _only(compiled), None
        if onnx and config.wants_onnx:
            return _only(onnx), None
        nets, init_nets = find_nets(folder)
        if (onnx or compiled) and not nets:
            return _only(onnx or compiled), None
        if nets and max(len(nets), len(init_nets)) > 1:
            net = _only(list(nets))
            return net, None if self._has_init_net else find_weights(net)
        return folder, None


def _only(files: list[Path]) -> Path:
    if len(files := [path for path in files if path.stem == "model"] or files) > 1:
        raise FileError(
            f"the folder holds several models: {listed(path.name for path in files)}. "
            f"Name one as default_model_filename in {CONFIG_FILE}"
        )
    return files[0]


def _subfolders(folder: Path) -> list[Path]:
    try:
        return sorted(p for p in folder.iterdir() if p.is_dir() and not p.name.startswith("."))
    except OSError as error:
        raise FileError(f"cannot list {str(folder)!r}: {error.strerror}") from None


def _versions(folder: Path) -> dict[int, Path]:
    return {int(path.name): path for path in _subfolders(folder) if _VERSION.fullmatch(path.name)}


def _holds_model(folder: Path) -> bool:
    return any(p.suffix in _MODEL_SUFFIXES and p.name != CONFIG_FILE for p in folder_files(folder))


def _is_version(folder: Path, config: Config) -> bool:
    """Whether a numbered folder holds a model, and not logs or a class's images."""
    if _holds_model(folder) or (config.file_name and (folder / config.file_name).is_file()):
        return True
    return bool(find_nets(folder)[0] or find_checkpoints(folder))


def _follows_tritons_layout(folder: Path) -> bool:
    """Whether a folder has a configuration, or a version whose model has its usual name."""
    files = (path for version in _versions(folder).values() for path in folder_files(version))
    return (folder / CONFIG_FILE).exists() or any(path.stem in _USUAL_STEMS for path in files)


def _is_repository(path: Path) -> bool:
    if not path.is_dir() or (path / CONFIG_FILE).exists():
        return False
    if any(map(_holds_model, _versions(path).values())):
        return False
    if _holds_model(path):  # either the model itself, or a file that was left in a repository
        readable = (folder for folder in _subfolders(path) if os.access(folder, os.R_OK | os.X_OK))
        return any(map(_follows_tritons_layout, readable))
    return bool(_subfolders(path)) or not folder_files(path)
