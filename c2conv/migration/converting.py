"""Convert and verify one model, and describe the outcome as an entry of the report."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

import onnx_ir as ir

from c2conv.api.caffe2_to_onnx import export_model
from c2conv.budget import one_budget
from c2conv.diagnostics.verifying import backend_for, split_backend, verify_model
from c2conv.errors import FileError, ModelError, ModelWarning, listed
from c2conv.formats.archives import read_blobs
from c2conv.formats.configured import Configured
from c2conv.formats.files import map_file
from c2conv.formats.onnx_writer import write_onnx
from c2conv.loading.model import Model
from c2conv.loading.sources import load_model
from c2conv.migration.discovery import Source
from c2conv.migration.isolation import failure_of
from c2conv.ops.core.types import TensorType
from c2conv.runtime.comparing import Tolerance

Entry: TypeAlias = dict[str, Any]
"""A model's part of report.json."""

MARK = "c2conv.migrate"
"""Every file that `migrate` writes holds this text, and it replaces no file that lacks it."""

_FLAGS_OF_ONE_MODEL = re.compile(r"--(input|outputs|config|set|allow-|caffe2-|init-net)")
_ADVICE_ON_FLAGS = (
    "\nThose flags belong to caffe2-to-onnx, which can convert this model alone. migrate takes "
    "weights, configs, inputs.npz, value_info.json and settings.json (for --set) from the model's "
    "folder."
)


@dataclass(frozen=True)
class Settings:
    """All that decides a model's outcome, apart from its files."""

    target: str | None
    opset: int | None
    rtol: float | None
    atol: float | None
    versions: dict[str, str]


@dataclass(frozen=True)
class Job:
    name: str
    source: Source
    root: Path
    out: Path
    staging: Path
    """Where to write the export. The parent process moves it into `out`."""
    settings: Settings
    threads: int
    earlier: Entry | None


def new_entry(name: str, status: str, error: str | None = None) -> Entry:
    lists = ("sources", "written", "inputs", "outputs", "decisions", "checks")
    return {"name": name, "status": status, "error": error, "unchanged": False, "seconds": {}} | {
        key: [] for key in lists
    }


def migrate_model(job: Job) -> Entry:
    tempfile.tempdir = str(job.staging)  # the parent removes it, even if this process is killed
    entry = new_entry(job.name, "failed")
    entry |= {"settings": asdict(job.settings), "date": now()}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ModelWarning)
        try:
            if job.source.problem:
                raise FileError(job.source.problem)
            entry["sources"] = [_described(file, job.root) for file in job.source.files]
            if job.earlier and _is_unchanged(job.earlier, entry, job):
                return job.earlier | {"unchanged": True}
            _convert(job, entry)
            entry["status"] = "passed"
        except Exception as error:
            entry["error"] = failure_of(error).message
            if _FLAGS_OF_ONE_MODEL.search(entry["error"]):
                entry["error"] += _ADVICE_ON_FLAGS
    notes = (str(each.message) for each in caught if issubclass(each.category, ModelWarning))
    entry["decisions"] += dict.fromkeys(notes)
    return entry


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _described(file: Path, folder: Path) -> dict[str, Any]:
    data = map_file(file)
    path = Path(os.path.relpath(file, folder)).as_posix()
    return {"path": path, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def _is_unchanged(earlier: Entry, entry: Entry, job: Job) -> bool:
    """Whether the model passed with these files and settings, and its export is still intact."""
    if any(earlier.get(key) != entry[key] for key in ("sources", "settings")):
        return False
    files = [job.out / f"{job.name}{suffix}" for suffix in (".onnx", ".onnx.data")]
    present = [_described(file, job.out) for file in files if file.is_file()]
    return earlier.get("status") == "passed" and earlier.get("written") == present


def _convert(job: Job, entry: Entry) -> None:
    """Fill in the entry step by step, so that a failure keeps what was learned before it."""
    settings = job.settings
    with one_budget():
        with _timed(entry, "load"):
            model = _load(job.source, entry["decisions"])
        with _timed(entry, "convert"):
            exported = export_model(model, settings.opset, target=settings.target)
    exported.metadata_props[f"{MARK}.sources"] = json.dumps(entry["sources"])
    reasons = model.with_optional_inputs().input_reasons
    entry["inputs"] = [
        _typed(value) | {"reason": reasons.get(value.name or "")} for value in exported.graph.inputs
    ]
    entry["outputs"] = [_typed(value) for value in exported.graph.outputs]
    entry |= {"opset": exported.opset_imports[""], "nodes": len(exported.graph)}
    if (unused := len(model.net.ops) - len(model.graph.nodes)) > 0:
        entry["decisions"].append(f"no output needs {unused} of the operators, which are left out")
    with _timed(entry, "verify"):
        _verify(job, model, exported, entry["checks"])
    with _timed(entry, "write"):
        path = job.staging / f"{job.name}.onnx"
        path.parent.mkdir(parents=True, exist_ok=True)
        entry["written"] = [_described(Path(f), job.staging) for f in write_onnx(exported, path)]


def _load(source: Source, decisions: list[str]) -> Model:
    overrides, declared = _read_json(source.overrides), _read_json(source.value_info)
    path = Configured(source.path, source.config, overrides or {})
    decisions += [f"settings.json sets {key} to {value}" for key, value in path.overrides.items()]
    if declared:
        decisions.append(f"value_info.json declares {listed(declared)}")
    model = load_model(path, source.weights, declared)
    known = {*model.source_types, *model.missing_weights}
    if not source.samples or not (unknown := [n for n in model.demands if n not in known]):
        return model
    sample = source.samples[0][0]
    blobs = read_blobs(sample)
    blobs = blobs if isinstance(blobs, dict) else {next(iter(model.demands)): blobs}
    found = {
        name: (tensor.dtype, [-1] * tensor.ndim)
        for name in unknown
        if (tensor := TensorType.of(blobs.get(name)))
    }
    decisions += [f"the type and rank of {name!r} come from {sample.name}" for name in found]
    return load_model(path, source.weights, (declared or {}) | found) if found else model


def _read_json(file: Path | None) -> dict[str, Any] | None:
    if file is None:
        return None
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FileError(f"{str(file)!r} is not JSON ({error}). Correct it") from None
    if not isinstance(content, dict):
        raise FileError(f"{str(file)!r} must hold a JSON object, with a value for each name")
    return content


def _verify(job: Job, model: Model, exported: ir.Model, checks: list[dict[str, Any]]) -> None:
    proto, settings = ir.to_proto(exported), job.settings
    options, runtime = split_backend(backend_for(settings.target), {"threads": job.threads})
    tolerance = Tolerance(settings.rtol, settings.atol)
    for files in job.source.samples or [(None, None)]:
        inputs, expected = (read_blobs(file) if file else None for file in files)
        result = verify_model(model, proto, options, tolerance, inputs, expected, runtime=runtime)
        names = [file.name for file in files if file]
        checks.append(
            {
                "passed": result.passed,
                "files": names,
                "subject": result.subject,
                "reference": result.reference,
                "inputs": dict(result.inputs),
                "edge_draws": result.edge_draws,
                "outputs": [asdict(each) for each in result.outputs],
                "divergence": result.divergence and str(result.divergence),
            }
        )
        if not result.passed:
            raise ModelError(
                f"the export does not give the expected outputs, so it was not written.\n{result}\n"
                "Check that the samples belong to this model. If the error is acceptable, raise "
                "--rtol or --atol"
            )


def _typed(value: ir.Value) -> dict[str, Any]:
    sizes = "..." if value.shape is None else ",".join(map(str, value.shape)).replace("None", "?")
    dtype = "?" if value.dtype is None else value.dtype.numpy().name
    return {"name": value.name, "type": f"{dtype}[{sizes}]"}


@contextmanager
def _timed(entry: Entry, step: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        entry["seconds"][step] = round(time.perf_counter() - start, 3)
