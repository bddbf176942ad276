"""Models that one machine has read are served on another, which has none of their files."""

import asyncio
import pickle
import shutil

import numpy as np
import onnx
import pytest

import c2conv
from c2conv.errors import ModelError
from c2conv.serving.repository import Repository
from c2conv.serving.settings import Settings
from c2conv.serving.shipping import Shipment
from c2conv.serving.tensors import Request
from tests.support.servers import write_scaler


def test_every_kind_of_model_is_served_without_its_files(tmp_path):
    net = write_scaler(tmp_path / "net/1", 2)
    for name in "onnx", "compiled", "broken":
        (tmp_path / name / "1").mkdir(parents=True)
    exported = c2conv.caffe2_to_onnx(net)
    onnx.save(
        exported, tmp_path / "onnx/1/model.onnx", save_as_external_data=True, size_threshold=0
    )
    c2conv.compile_model(net, tmp_path / "compiled/1/model.c2m", value_info={"x": (1, [1, 4])})
    (tmp_path / "broken/1/model.onnx").write_bytes(b"junk")
    settings = Settings(str(tmp_path), options={"allow_machine_code": True}, in_process=True)
    shipped = pickle.dumps(Shipment(settings))
    shutil.rmtree(tmp_path)

    async def ask_all():
        await repository.load_all()
        request = Request({"x": np.full((1, 4), 3, "float32")})
        return {
            m.name: (await m.infer(request)).outputs[0].array[0, 0] for m in repository.models()
        }

    repository = Repository(settings, pickle.loads(shipped))
    try:
        assert asyncio.run(ask_all()) == {"net": 6, "onnx": 6, "compiled": 6}
    finally:
        repository.close(seconds=1)
    assert "model.onnx" in repository.index()[0]["reason"]


def test_a_broken_model_is_told_before_anything_is_sent(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"junk")
    with pytest.raises(ModelError, match="cannot load"):
        Shipment(Settings(str(tmp_path)))
