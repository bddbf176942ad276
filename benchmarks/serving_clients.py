"""The benchmarks' clients. They cost little, since they share the machine with the server."""

import asyncio
import json

import grpc
import numpy as np

from c2conv.serving.schema import SERVICE, message_class

MODEL = "model"


class HttpClient:
    """One connection, with one request at a time."""

    def __init__(self, server):
        self._address = server.http.split(":")
        self._streams = None

    async def infer(self, request_id, name, array):
        """The reply's id and its output, or None for a status that allows a retry."""
        tensor = {"name": name, "datatype": "FP32", "shape": array.shape}
        header = {
            "id": request_id,
            "inputs": [tensor | {"parameters": {"binary_data_size": array.nbytes}}],
            "parameters": {"binary_data_output": True},
        }
        text = json.dumps(header).encode()
        status, headers, body = await self.call(
            f"POST /v2/models/{MODEL}/infer",
            text + array.tobytes(),
            f"Inference-Header-Content-Length: {len(text)}\r\n",
        )
        if status in (503, 504):
            return None
        if status != 200:
            raise RuntimeError(body)
        length = int(headers["inference-header-content-length"])
        return json.loads(body[:length])["id"], np.frombuffer(body[length:], "float32")

    async def call(self, target, body=b"", more=""):
        reader, writer = self._streams = self._streams or await asyncio.open_connection(
            *self._address
        )
        head = f"{target} HTTP/1.1\r\nHost: bench\r\nContent-Length: {len(body)}\r\n{more}\r\n"
        writer.write(head.encode() + body)
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        return (
            int(first.split()[1]),
            headers,
            await reader.readexactly(int(headers["content-length"])),
        )

    async def close(self):
        if self._streams:
            self._streams[1].close()


class GrpcClient:
    """One connection of its own."""

    def __init__(self, server):
        self._channel = grpc.aio.insecure_channel(
            server.grpc, [("grpc.use_local_subchannel_pool", 1)]
        )
        self._request = message_class("InferRequest")
        self._call = self._channel.unary_unary(
            f"/{SERVICE.full_name}/ModelInfer",
            self._request.SerializeToString,
            message_class("InferReply").FromString,
        )

    async def infer(self, request_id, name, array):
        request = self._request(
            model_name=MODEL, id=request_id, raw_input_contents=[array.tobytes()]
        )
        request.inputs.add(name=name, datatype="FP32", shape=array.shape)
        try:
            reply = await self._call(request)
        except grpc.aio.AioRpcError as error:
            # A lost connection is UNAVAILABLE too, but only the server gives this advice.
            is_refusal = error.code() == grpc.StatusCode.UNAVAILABLE and "Retry" in error.details()
            if is_refusal or error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                return None
            raise
        return reply.id, np.frombuffer(reply.raw_output_contents[0], "float32")

    async def close(self):
        await self._channel.close()


CLIENTS = {"HTTP": HttpClient, "gRPC": GrpcClient}
