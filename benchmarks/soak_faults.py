"""The bad requests, clients and files of soak.py. Each checks the answer that it gets."""

import asyncio
import gzip
import json

import grpc
import onnx
from serving_clients import HttpClient

from c2conv.serving.schema import SERVICE, message_class

HEADER = '<ir_version: 8, opset_import: ["": 17, "local": 1]>'
# Each of these takes a few integers, which can make it crash, fill the memory, or never end.
GRAPHS = {
    "divide": "g (int64[1] a, int64[1] b) => (int64[1] y) { y = Div(a, b) }",
    "fill": "g (int64[2] a) => (float[N,M] y) { y = ConstantOfShape(a) }",
    "broadcast": """g (int64[N] a) => (float y) <int64[1] axis = {1}> {
        row = Cast<to = 1>(a) column = Unsqueeze(row, axis)
        all = Add(column, row) y = ReduceSum<keepdims = 0>(all) }""",
    "loop": """g (int64[1] a, int64[N] b) => (int64 y) <bool go = {1}> {
        trips = Squeeze(a)
        all = Loop<body = step (int64 i, bool c) => (bool d, int64[N] w) {
            d = Identity(c) w = Neg(b) }>(trips, go)
        y = ReduceMax<keepdims = 0>(all) }""",
}
ENDLESS_INIT = """
    op { type: "ConstantFill" output: "k" arg { name: "dtype" i: 5 } arg { name: "value" i: 1 } }
    op { type: "ConstantFill" output: "w" arg { name: "shape" ints: 4 } }
    op { type: "While" input: ["k", "w"] output: "w"
         arg { name: "loop_net" n { op { type: "Relu" input: "w" output: "w" } } } }"""
INFER = f"/{SERVICE.full_name}/ModelInfer"
FOUR_MILLION_FLOATS = [2000, 2000]


class SoakError(Exception):
    """The server did not behave as it must."""


def serialized(text):
    return onnx.parser.parse_model(HEADER + text).SerializeToString()


def write_model(folder, files):
    (folder / "1").mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)


def write_models(repository):
    for name, text in GRAPHS.items():
        write_model(repository / name, {"1/model.onnx": serialized(text)})


def bad_files():
    """Return the files of models that must fail to load."""
    opening = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    functions = f"{opening} f0 (x) => (y) {{ y = Relu(x) }}" + "".join(
        f"{opening} f{n + 1} (x) => (y) {{ t = local.f{n}(x) y = local.f{n}(t) }}"
        for n in range(40)
    )
    doubling = "g (float[1] x) => (float[1] y) { y = local.f40(x) }" + functions
    add = b'op { type: "Add" input: ["x", "w"] output: "y" }'
    wrong_output = b'output { name: "y" data_type: TYPE_FP32 dims: 7 }'
    return [
        {"1/model.onnx": serialized(doubling)},
        {"1/model.pkl": b"\x80\x02})" + b"\x85" * 100_000 + b"K\x01s."},  # nested tuples
        {"1/model.onnx": serialized(GRAPHS["divide"]), "config.pbtxt": wrong_output},
        {"1/predict_net.pbtxt": add, "1/init_net.pbtxt": ENDLESS_INIT.encode()},
        {"1/model.onnx": serialized(GRAPHS["loop"])[:100]},
    ]


def body_of(feeds, **parameters):
    inputs = [
        {"name": name, "datatype": "INT64", "shape": [len(values)], "data": values}
        for name, values in feeds.items()
    ]
    return json.dumps({"inputs": inputs, "parameters": parameters}).encode()


async def expect(server, statuses, target, body=b"", headers=""):
    """Send a request, and return its answer's body."""
    client = HttpClient(server)
    status, _, answer = await client.call(target, body, headers)
    await client.close()
    if status not in statuses:
        raise SoakError(f"{target} got {status}, and not one of {statuses}: {answer[:300]}")
    return answer


async def infer(server, statuses, model, feeds, **parameters):
    target = f"POST /v2/models/{model}/infer"
    return await expect(server, statuses, target, body_of(feeds, **parameters))


async def hostile_numbers(server):
    # Some CPUs trap on this division. The engine then crashes, which is the 503.
    await infer(server, (200, 400, 503), "divide", {"a": [-(2**63)], "b": [-1]})
    await infer(server, (400,), "fill", {"a": [18_000, 18_000]})
    await infer(server, (413,), "broadcast", {"a": [1] * 30_000})
    await infer(server, (200,), "broadcast", {"a": [1] * 12_000})  # 576 MB, which must not stay
    await infer(server, (413,), "loop", {"a": [10**15], "b": [1] * 100_000})
    await infer(server, (504,), "loop", {"a": [10**15], "b": [1]}, timeout=300_000)


async def malformed_requests(server):
    target = "POST /v2/models/divide/infer"
    await expect(server, (400,), target, b'{"inputs": [' * 1000)
    await infer(server, (400,), "divide", {"a": [1, 2], "c": [1]})
    await infer(server, (404,), "absent", {})
    bomb = gzip.compress(bytes(70 << 20), 1)
    await expect(server, (413,), target, bomb, "Content-Encoding: gzip\r\n")


async def stalled_clients(server):
    """40 clients ask for 16 MB each and read nothing, and 10 start a gRPC call and send nothing."""
    body = body_of({"a": FOUR_MILLION_FLOATS}, binary_data_output=True)
    head = f"POST /v2/models/fill/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
    shape = b"".join(size.to_bytes(8, "little") for size in FOUR_MILLION_FLOATS)
    request = message_class("InferRequest")(model_name="fill", raw_input_contents=[shape])
    request.inputs.add(name="a", datatype="INT64", shape=[2])
    options = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.insecure_channel(server.grpc, options) as channel:
        calls = [channel.unary_stream(INFER)(request.SerializeToString()) for _ in range(10)]
        calls += [channel.stream_unary(INFER)() for _ in range(10)]
        writers = []
        for _ in range(30):
            _, writer = await asyncio.open_connection(*server.http.split(":"))
            writer.transport.pause_reading()
            writer.write(head.encode() + body)
            writers.append(writer)
        await until_held(server, lambda held: held > 3e8, "the unread answers were not counted")
        await until_held(server, lambda held: held < 1e7, "the unread answers were never dropped")
        for writer in writers:
            writer.transport.abort()
        for call in calls:
            call.cancel()


async def until_held(server, condition, failure):
    for _ in range(300):
        lines = (await expect(server, (200,), "GET /metrics")).decode().splitlines()
        held = next(float(line.split()[1]) for line in lines if line.startswith("c2conv_held"))
        if held > (512 << 20) + 5e7:
            raise SoakError(f"the server holds {held:,.0f} bytes of requests and answers")
        if condition(held):
            return
        await asyncio.sleep(0.2)
    raise SoakError(failure)


async def failed_load(server, folder, files):
    write_model(folder, files)
    path = f"POST /v2/repository/models/{folder.name}"
    if str(folder.parent).encode() in await expect(server, (400,), f"{path}/load"):
        raise SoakError("an error shows a path of the server")
    await expect(server, (503,), "GET /v2/health/ready")
    await expect(server, (200,), f"{path}/unload")


async def check_recovery(server):
    """The models that took the bad requests must answer good ones again."""
    for model, feeds, expected in [
        ("divide", {"a": [42], "b": [6]}, [7]),
        ("fill", {"a": [1, 2]}, [0, 0]),
        ("broadcast", {"a": [1, 4]}, [20]),
        ("loop", {"a": [3], "b": [5, 2]}, [-2]),
    ]:
        answer = json.loads(await infer(server, (200,), model, feeds))
        if answer["outputs"][0]["data"] != expected:
            raise SoakError(f"the model {model} gave a wrong answer: {answer}")
    await expect(server, (200,), "GET /v2/health/ready")
