"""The gRPC service."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

import grpc
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from c2conv.netdef.blobs import STRING
from c2conv.serving import tensors
from c2conv.serving.grpc_stalls import Readers, drop_if_unread
from c2conv.serving.refusals import RequestError, as_refusal
from c2conv.serving.schema import SERVICE, message_class
from c2conv.serving.service import SMALL_ANSWER_BYTES, RequestTracker, Service
from c2conv.serving.tensors import Input, Reply, Request

Call: TypeAlias = Callable[[Any], Awaitable[bytes]]

_OPEN_METHODS = ("ServerLive", "ServerReady")
_CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}
_InferReply = message_class("InferReply")


def build_server(service: Service) -> grpc.aio.Server:
    ping_ms = int(1000 * min(max(service.settings.timeout, 10), 3600))
    server = grpc.aio.server(
        options=[
            ("grpc.max_receive_message_length", service.settings.max_body_bytes),
            ("grpc.max_send_message_length", -1),
            ("grpc.so_reuseport", 0),  # otherwise two servers could silently share a port
            ("grpc.http2.bdp_probe", 0),  # fixes the flow-control window at 64 KiB
            # A client that has frozen or vanished answers no ping, and so loses its connection.
            ("grpc.keepalive_time_ms", ping_ms),
            ("grpc.keepalive_timeout_ms", ping_ms),
            ("grpc.http2.ping_timeout_ms", ping_ms),
            ("grpc.http2.max_pings_without_data", 0),
        ]
    )
    api = _Api(service)
    handlers = {method.name: api.handler(method) for method in SERVICE.methods}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)]
    )
    return server


class _Api:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._readers = Readers()

    def handler(self, method: Any) -> grpc.RpcMethodHandler:
        """Make the handler of one method.

        It is declared as streaming, which is the same on the wire. gRPC then leaves it to us to
        read the message, so a call without a valid token is refused unread.
        """
        service = self._service
        call = self._infer if method.name == "ModelInfer" else self._other(method)

        async def handle(stream: Any, context: Any) -> bytes:
            try:
                if method.name not in _OPEN_METHODS:
                    service.authorize(dict(context.invocation_metadata()).get("authorization"))
                answer = await call(context)
            except Exception as error:
                refusal = as_refusal(error)
                service.responses["grpc", refusal.status.name] += 1
                context.set_code(grpc.StatusCode[refusal.status.name])
                context.set_details(str(refusal))
                return b""
            service.responses["grpc", "OK"] += 1
            if len(answer) > SMALL_ANSWER_BYTES:
                context.add_done_callback(service.hold_answer(len(answer)))
                drop_if_unread(context, service.grpc_port, service.settings.timeout)
            return answer

        return grpc.stream_unary_rpc_method_handler(handle)

    def _other(self, method: Any) -> Call:
        async def call(context: Any) -> bytes:
            message = None
            if method.input_type.fields:
                async with RequestTracker(self._service, "grpc") as tracker:
                    message = await self._read(context, tracker, method.input_type.name)
            answer = await self._answer(method.name, message)
            reply = message_class(method.output_type.name)()
            return json_format.ParseDict(answer, reply).SerializeToString()

        return call

    async def _answer(self, method: str, message: Any) -> dict[str, Any]:
        service = self._service
        match method:
            case "ServerLive":
                return {"live": True}
            case "ServerReady":
                return {"ready": service.is_ready}
            case "ServerMetadata":
                return service.metadata()
            case "ModelReady":
                return {"ready": service.is_model_ready(message.name, message.version)}
            case "ModelMetadata":
                return service.model_metadata(message.name, message.version)
            case "ModelConfig":
                return {"config": service.model_config(message.name, message.version)}
            case "ModelStatistics":
                return service.statistics(message.name, message.version)
            case "RepositoryIndex":
                return {"models": service.index(message.ready)}
            case "RepositoryModelLoad":
                await service.load(message.model_name, message.parameters)
            case "RepositoryModelUnload":
                await service.unload(message.model_name)
        return {}

    async def _read(self, context: Any, tracker: RequestTracker, kind: str) -> Any:
        data = await self._readers.read(context)
        if data is grpc.aio.EOF:
            raise RequestError("the call holds no message")
        tracker.reserve_bytes(len(data))
        try:
            return message_class(kind).FromString(data)
        except DecodeError:
            raise RequestError("the message is not the protobuf that this method takes") from None

    async def _infer(self, context: Any) -> bytes:
        service = self._service
        async with RequestTracker(service, "grpc") as tracker:
            message = await self._read(context, tracker, "InferRequest")
            name, version = message.model_name, message.model_version
            tracker.admit(name, version)
            is_quick = message.raw_input_contents and all(
                tensor.datatype != "BYTES" for tensor in message.inputs
            )
            request = await service.run_codec(
                len(message.inputs) if is_quick else tracker.held // 4,
                partial(_decode, message, service.settings.max_body_bytes),
            )
            del message
            reply = await tracker.infer(name, version, request)
            strings = sum(o.array.size for o in reply.outputs if o.array.dtype == STRING)
            return await service.run_codec(strings, partial(_encode, reply, request.id))


def _decode(message: Any, most_elements: int) -> Request:
    raw = message.raw_input_contents
    if raw and len(raw) != len(message.inputs):
        raise RequestError(f"{len(message.inputs)} inputs came with {len(raw)} raw contents")
    arrays = []
    for index, entry in enumerate(message.inputs):
        tensor = Input(entry.name, entry.datatype, list(entry.shape), most_elements)
        tensors.refuse_extensions(entry.parameters)
        filled = {field.name: values for field, values in entry.contents.ListFields()}
        field = None if raw else _CONTENTS.get(tensor.datatype)
        if stray := [name for name in filled if name != field]:
            raise RequestError(
                f"the input {tensor.name!r} has data in {stray[0]}. "
                f"It belongs in {field or 'raw_input_contents alone'}"
            )
        items = list(filled.get(field, ()))
        arrays.append(
            (tensor.name, tensor.from_bytes(raw[index]) if raw else tensor.from_items(items))
        )
    for output in message.outputs:
        tensors.refuse_extensions(output.parameters)
    timeout = message.parameters["timeout"]
    seconds = tensors.timeout_seconds(timeout.int64_param or timeout.uint64_param)
    names = [output.name for output in message.outputs]
    return Request(tensors.as_feeds(arrays), names, message.id, seconds)


def _encode(reply: Reply, request_id: str) -> bytes:
    message = _InferReply(model_name=reply.model, model_version=reply.version, id=request_id)
    for output in reply.outputs:
        parameters = {
            name: {"double_param" if isinstance(value, float) else "int64_param": value}
            for name, value in output.parameters.items()
        }
        message.outputs.add(**output.header, parameters=parameters)
        message.raw_output_contents.append(output.to_bytes())
    return message.SerializeToString()
