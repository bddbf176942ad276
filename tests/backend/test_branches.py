"""An If that stays native gives the engines their part of its branches."""

import pytest

from c2conv.backend.engines.ort import OrtEngine
from tests.support.cases import assert_matches, find_case
from tests.support.paths import on_backend

WITH_DETECTIONS, WITHOUT = find_case("detectors/masks-1"), find_case("detectors/masks-2")


@pytest.mark.parametrize(("case", "runs_the_head"), [(WITH_DETECTIONS, True), (WITHOUT, False)])
def test_only_the_branch_taken_is_compiled(monkeypatch, case, runs_the_head):
    compiled, compile_ = [], OrtEngine.compile

    def noting(self, model):
        compiled.extend(node.op_type for node in model.graph)
        return compile_(self, model)

    monkeypatch.setattr(OrtEngine, "compile", noting)
    assert_matches(case, on_backend(case, "auto"))
    assert compiled.count("Conv") == 3 + runs_the_head
    assert not {"If", "RoiAlign"} & set(compiled)


@pytest.mark.parametrize("case", [WITH_DETECTIONS, WITHOUT], ids=lambda case: case.id)
def test_onnxruntime_alone_gives_the_rank_of_the_branch_taken(case):
    assert_matches(case, on_backend(case, "onnxruntime", fallback=False))
