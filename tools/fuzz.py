"""Fuzz one of our parsers. Anything that it raises must be a c2conv.Error.

    pip install atheris
    python tools/fuzz.py TARGET FOLDER -max_total_time=60

TARGET is models, arrays, labels, config (Triton's config.pbtxt), http or grpc. FOLDER keeps the
inputs that reach new code, and starts with a few valid ones. The first input for each kind of
failure is saved beside it, and the run goes on. Other options are libFuzzer's.
"""

import asyncio
import gzip
import io
import json
import random
import re
import sys
import traceback
import warnings
from functools import cache
from pathlib import Path
from unittest import mock

import atheris
import numpy as np

PARSERS = ["c2conv.formats", "c2conv.netdef", "c2conv.serving", "google.protobuf.text_format"]
with atheris.instrument_imports(include=PARSERS):
    from c2conv.errors import Error
    from c2conv.formats.archives import read_blobs, write_archive
    from c2conv.formats.checkpoints import Checkpoint, read_net_or_checkpoint
    from c2conv.formats.labels import read_labels
    from c2conv.formats.nets import is_onnx, load_net, serialize_net
    from c2conv.formats.onnx_reader import load_onnx
    from c2conv.serving import grpc_api, http_api
    from c2conv.serving.config import Config
    from c2conv.serving.schema import message_class
    from c2conv.serving.service import Service
    from c2conv.serving.settings import Settings

DATA = Path(__file__).parents[1] / "tests" / "data"
LARGEST_SEED = 6000
ONNX = """<ir_version: 8, opset_import: ["": 17, "l": 1]>
g (float[N] x) => (float[N] y) <float[2] w = {1, 2}> { t = l.f<a = 2.0>(x) y = Add(t, w) }
<domain: "l", opset_import: ["": 17]> f <a> (x) => (y) { y = Elu<alpha: float = @a>(x) }"""


def as_file(data, name="input"):
    (path := scratch / name).unlink(missing_ok=True)  # a reader may still map it
    path.write_bytes(data)
    return path


def read_model(data):
    if is_onnx(data):
        load_onnx(data)
    elif isinstance(found := read_net_or_checkpoint(data, "the file"), Checkpoint):
        dict(found)  # some readers decode a blob only when it is asked for
    else:
        found.to_proto()


def model_seeds():
    import onnx.parser

    yield onnx.parser.parse_model(ONNX).SerializeToString()
    yield from (p.read_bytes() for p in DATA.rglob("*.*") if p.stat().st_size <= LARGEST_SEED)
    net = load_net(DATA / "checkpoints" / "test_net.pb")
    net.op[0].arg.add(name="floats", floats=range(40))
    net.op[0].arg.add(name="ints", ints=range(40))
    yield serialize_net(net, "net.pbtxt")
    net.op[0].arg.add(name="values", floats=range(1000))  # long enough for the fast reader
    yield serialize_net(net, "net.pb")


def read_arrays(data):
    for suffix in "npy", "npz", "safetensors":
        try_reader(read_blobs, as_file(data, f"input.{suffix}"), data)


def array_seeds():
    blobs = {"a": np.ones((2, 3), "f"), "b": np.arange(2)}
    for name in "seed.npz", "seed.safetensors":
        write_archive(path := scratch / name, blobs)
        yield path.read_bytes()
    for array in blobs["a"].T, np.array(["ab", "c"]):
        np.save(file := io.BytesIO(), array)
        yield file.getvalue()


def read_label_file(data):
    labels = read_labels(as_file(data))
    labels.for_classes(len(labels.names))


def label_seeds():
    yield b"0 cat\r\n1 dog\r\n\r\n"
    yield "cat\ndog\n".encode("utf-16")
    yield b"# labels\nnames = {0: 'cat', 1: b'dog', 2: ('n01', u'owl')}"
    yield b'{"cat": 0, "dog": 1}'
    yield b'[{"id": 1, "name": "cat"}, {"id": "0", "label": 2.5}]'
    yield b'{"categories": [{"id": 0, "name": "a"}], "images": [{"file_name": "a.jpg", "id": 1}]}'


def read_config(data):
    Config(as_file(data)).versions([1, 2])


def config_seeds():
    yield b"""name: "m" platform: "caffe2_netdef" max_batch_size: 8  # a comment
        input [{ name: "x" data_type: TYPE_FP32 dims: [3, -1] format: FORMAT_NCHW optional: true }]
        output < name: "y" data_type: 9 dims: 4 label_filename: "l.txt" is_shape_tensor: false >
        version_policy { specific { versions: [1, 2] } } instance_group [{ count: 2 gpus: [0] }]"""
    yield b"""dynamic_batching { max_queue_delay_microseconds: 5 preferred_batch_size: [2, 4] }
        parameters { key: "a" value { string_value: "b" 'c' } }, version_policy: { latest {} };
        optimization { [a.b] { c: -inf } } default_model_filename: "m.onnx\""""


@cache
def server():
    """Return an event loop, and the routes of a server whose model returns its input."""
    net = as_file(b'op { type: "Copy" input: "x" output: "y" }', "predict_net.pbtxt")
    options = {"backend": "native", "threads": 1}
    service = Service(Settings(str(net), "m", options=options, max_body_mb=1, in_process=True))
    (loop := asyncio.new_event_loop()).run_until_complete(service.start())
    return loop, http_api.build_app(service)


def post_request(data):
    """The data is the values of two headers, a line each, and then the body."""
    *values, body = data.split(b"\n", 2)
    names = b"content-encoding", b"inference-header-content-length"
    headers = [(name, value) for name, value in zip(names, values) if value]
    scope = {"type": "http", "method": "POST", "path": "/v2/models/m/infer", "headers": headers}
    messages = [{"type": "http.request", "body": body}]
    loop, app = server()

    async def receive():
        return messages.pop() if messages else await loop.create_future()

    async def send(message):
        pass

    def raise_if_bug(event, level, error):  # the server turns a bug into a 500, and logs it
        raise error

    with mock.patch("c2conv.serving.refusals.log", raise_if_bug):
        loop.run_until_complete(app(scope, receive, send))


def request_seeds():
    def body(datatype, **fields):
        tensor = {"name": "x", "datatype": datatype, "shape": [1, 2], **fields}
        output = {"name": "y", "parameters": {"binary_data": datatype == "BOOL"}}
        parameters = {"timeout": 9_000_000, "binary_data_output": False}
        request = {"id": "1", "inputs": [tensor], "outputs": [output], "parameters": parameters}
        return json.dumps(request).encode()

    yield b"\n\n" + body("FP16", data=[[1e4, float("nan")]])
    yield b"\n\n" + body("UINT64", data=[2**64 - 1, 0])
    yield b"\n\n" + body("BOOL", data=[True, False])
    yield b"\n\n" + body("BYTES", data=["a", "\u00e9"])
    yield b"gzip\n\n" + gzip.compress(body("INT8", data=[-1, 2]))
    for datatype, raw in ("FP32", bytes(8)), ("BYTES", b"\1\0\0\0a\0\0\0\0"):
        text = body(datatype, parameters={"binary_data_size": len(raw)})
        yield b"\n%d\n" % len(text) + text + raw


def decode_call(data):
    from google.protobuf.message import DecodeError

    try:
        message = message_class("InferRequest").FromString(data)
    except DecodeError:
        return
    grpc_api._decode(message, 1 << 20)


def call_seeds():
    tensor, request = {"name": "x", "shape": [1, 2]}, message_class("InferRequest")
    rest = {"outputs": [{"name": "y"}], "parameters": {"timeout": {"int64_param": 5}}}
    for datatype, field, items in ("INT8", "int", [1, 2]), ("BYTES", "bytes", [b"a", b""]):
        typed = tensor | {"datatype": datatype}
        filled = typed | {"contents": {f"{field}_contents": items}}
        yield request(inputs=[filled], **rest).SerializeToString()
        yield request(inputs=[typed], raw_input_contents=[bytes(8)]).SerializeToString()


TARGETS = {
    "models": (read_model, model_seeds),
    "arrays": (read_arrays, array_seeds),
    "labels": (read_label_file, label_seeds),
    "config": (read_config, config_seeds),
    "http": (post_request, request_seeds),
    "grpc": (decode_call, call_seeds),
}
VALUE = re.compile(rb""""[^"\n]*"|'[^'\n]*'|[-\w.]+|\[[^][]*\]|\{[^{}]*\}|\([^()]*\)""")
ODD_VALUES = [
    *rb"""0 -1 1.5 1e999 NaN -Infinity true null None ... 1j [] {} () [[]] [0,0] [[1],2] {1}
        {"id":[]} "" "\ud800" "\0" b"\xff" "BYTES" "BOOL" "FP64" """.split(),
    *(b"%d" % 2**bits for bits in (31, 63, 64)),
    b"9" * 400,
    b"0x" + b"f" * 3800,
    b"[" * 1500 + b"]" * 1500,
    b"a{" * 600 + b"}" * 600,
]
seen = set()


def mutate(data, most_bytes, seed):
    """Replace a whole value half of the time, as a changed byte mostly breaks a text's syntax."""
    choose = random.Random(seed).choice
    if choose([True, False]) or not (values := list(VALUE.finditer(data))):
        return atheris.Mutate(data, most_bytes)
    old, new = choose(values), choose([*ODD_VALUES, *(value[0] for value in values)])
    return (data[: old.start()] + new + data[old.end() :])[:most_bytes]


def try_reader(read, argument, data):
    try:
        read(argument)
    except Error:
        pass
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
        if kind not in seen:
            seen.add(kind)
            Path(f"{folder}-{kind}").write_bytes(data)
            traceback.print_exc()


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    (read, seeds), folder = TARGETS[sys.argv.pop(1)], Path(sys.argv[1])
    for each in folder, (scratch := Path(f"{folder}-scratch")):
        each.mkdir(exist_ok=True)
    for index, seed in enumerate(seeds()):
        (folder / f"seed{index}").write_bytes(seed)
    atheris.Setup(sys.argv, lambda data: try_reader(read, data, data), custom_mutator=mutate)
    atheris.Fuzz()
