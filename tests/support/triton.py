"""tritonclient's two clients behind one face."""

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

PROTOCOLS = ("http", "grpc")
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    413: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class Client:
    def __init__(self, server, protocol):
        self.protocol = protocol
        self.module = getattr(tritonclient, protocol)
        self.raw = self.module.InferenceServerClient(getattr(server, protocol))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.raw.close()

    def inputs(self, feeds, **options):
        return [
            self.module.InferInput(
                name, list(a.shape), np_to_triton_dtype(a.dtype)
            ).set_data_from_numpy(a, **options)
            for name, a in feeds.items()
        ]

    def infer(self, model, feeds, **options):
        return self.raw.infer(model, self.inputs(feeds), **options)

    def scale_of(self, model, **options):
        """The factor of a model from `write_scaler`."""
        return self.infer(model, {"x": np.ones((1, 4), "float32")}, **options).as_numpy("y")[0, 0]

    def ask(self, method, *arguments):
        options = {"as_json": True} if self.protocol == "grpc" else {}
        return getattr(self.raw, method)(*arguments, **options)

    def status(self, code):
        """How this protocol's errors show an HTTP status."""
        return str(code) if self.protocol == "http" else f"StatusCode.{STATUSES[code]}"
