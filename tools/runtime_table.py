"""Write the table of model families by runtime in docs/targets.md. It takes a few minutes.

Each model has seeded weights. It is exported for the runtime with fixed input sizes, and verified
there against native kernels. `make runtimes` installs the runtimes.
"""

import re
import sys
import tempfile
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import c2conv  # noqa: E402
from c2conv.diagnostics.other_runtimes import RUNTIMES, require_runtime  # noqa: E402
from c2conv.models import seeded  # noqa: E402
from tests.models import test_detectron, test_vmz  # noqa: E402
from tests.support import detectron, vmz  # noqa: E402
from tests.support.cases import find_case  # noqa: E402

PAGE = ROOT / "docs/targets.md"
COLUMNS = {
    "onnxruntime": "onnxruntime",
    "openvino": "OpenVINO",
    "opencv": "OpenCV",
    "tract": "tract",
}


def architecture(name):
    model = seeded.build(name)
    return model.net, model.weights, model.inputs


def recorded(case_id):
    case = find_case(case_id)
    return case.net, case.init or None, case.inputs


def video(folder, name):
    _, _, frames, use_pool1, stride, _ = vmz.CASES[name]
    settings = {"use_pool1": use_pool1, "conv1_temporal_stride": stride}
    path = test_vmz.save(Path(tempfile.mkdtemp(dir=folder)), test_vmz.weights_of(name))
    return c2conv.Configured(path, overrides=settings), None, {"data": vmz.clip(frames)}


def checkpoint(folder, keys):
    path = detectron.save(Path(tempfile.mkdtemp(dir=folder)), keys)
    return path, None, {"image": detectron.picture()}


def families(folder):
    yield "AlexNet", architecture("alexnet")
    yield "Inception", architecture("googlenet")
    yield "ResNet", architecture("resnet50")
    yield "MobileNet", architecture("mobilenet_v2")
    yield "ShuffleNet", architecture("shufflenet")
    yield "Super-resolution", architecture("super_resolution")
    yield "Int8 CNN", recorded("int8_nets/network-1")
    yield "Video: R(2+1)D", video(folder, "r2plus1d")
    yield "Video: ir-CSN", video(folder, "ir_csn")
    yield "LSTM", recorded("sequence/recurrent/LSTM-1")
    yield "GRU", recorded("sequence/recurrent/GRU-1")
    yield "Recommender with embedding bags", architecture("recommender")
    yield "Faster R-CNN, as a net", recorded("detectors/single_level-1")
    yield "Keypoint R-CNN with FPN, as a net", recorded("detectors/pyramid-1")
    yield "Mask R-CNN2Go's masks in an `If`", recorded("detectors/masks-1")
    yield "Detectron's Mask R-CNN with FPN", checkpoint(folder, detectron.FASTER | detectron.MASKS)
    yield "Detectron's RetinaNet", checkpoint(folder, test_detectron.FAMILIES["RetinaNet"])


def outcome(runtime, net, weights, feeds):
    sizes = {name: (array.dtype, array.shape) for name, array in feeds.items()}
    try:
        exported = c2conv.caffe2_to_onnx(net, weights, sizes, target=runtime)
    except c2conv.Error as error:
        return "refused", error
    try:
        result = c2conv.verify(net, weights, feeds, onnx_model=exported, backend=runtime)
    except c2conv.Error as error:
        return "rejected", error
    return "yes" if result.passed else "**wrong**", result


def main():
    warnings.simplefilter("ignore")
    for runtime in RUNTIMES:
        require_runtime(runtime)
    rows = [["Family", *COLUMNS.values()], ["---"] * (len(COLUMNS) + 1)]
    with tempfile.TemporaryDirectory() as folder:
        for family, model in families(folder):
            rows.append([family])
            for runtime in COLUMNS:
                word, detail = outcome(runtime, *model)
                rows[-1].append(word)
                if word != "yes":
                    print(f"{family} on {runtime}: {word}: {detail}", flush=True)
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    PAGE.write_text(re.sub(r"(?m)^\| Family \|.*\n(\|.*\n)*", table, PAGE.read_text()))
    return "wrong" in table


if __name__ == "__main__":
    sys.exit(main())
