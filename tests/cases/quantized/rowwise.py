import numpy as np

from tests.support.recipes import floats, single
from tests.support.sparse_recipes import codes, fused, ids

NO_ONNX = {"refused": ["export"]}


def table(dtype):
    """With a constant row, a tiny range, a narrow range far from 0, and ties."""
    x = floats(8, 16)
    x[0], x[1], x[2] = 0.3, x[1] * 1e-9, 100 + x[2] * 1e-2
    x[3] = [0, 255, *(i + 0.5 for i in range(14))]
    x[4] = [0, 15, *(i + 0.5 for i in range(14))]
    return x.astype(dtype)


def cases():
    for bits in (8, 4, 2):
        for name, dtype in ("Float", "float32"), ("HalfFloat" if bits == 8 else "Half", "float16"):
            yield single(f"{name}ToFused{bits}BitRowwiseQuantized", table(dtype), **NO_ONNX)
            yield single(f"Fused{bits}BitRowwiseQuantizedTo{name}", fused(5, 12, bits), atol=1e-7)
            if bits < 8:
                x = table(dtype)[2:]
                yield single(f"{name}ToFused{bits}BitFakeRowwiseQuantized", x, **NO_ONNX)
    yield single("FloatToFused8BitRowwiseQuantized", floats(2, 3, 5), **NO_ONNX)
    yield single("Fused8BitRowwiseQuantizedToFloat", fused(6, 3, 8).reshape(2, 3, 11))
    special = fused(2, 3, 8)
    yield single("Fused8BitRowwiseQuantizedToFloat", special)
    yield single("GatherFused8BitRowwise", fused(5, 3, 8), ids(5))
    yield single("FloatToRowwiseQuantized8Bits", table("float32"), outputs=2, **NO_ONNX)
    yield single("Rowwise8BitQuantizedToFloat", codes(3, 2, 2), floats(3, 2))

    yield single("ByteWeightDequant", codes(8), shape=[2, 3])
    yield single("ByteWeightDequant", codes(8), shape=[8], min=-0.5, max=2.0)

    for name, dtype in ("Float", "float32"), ("Half", "float16"):
        for form in ("4Bit", "2Bit", "4BitFake", "2BitFake"):
            x = np.vstack([table(dtype)[[0, 3, 4]], (floats(13, 16) ** 3).astype(dtype)])
            yield single(f"{name}ToFused{form}RowwiseQuantized", x, engine="GREEDY", **NO_ONNX)

    for name, dtype in ("Float", "float32"), ("HalfFloat", "float16"):
        yield single(f"{name}ToFused8BitRowwiseQuantizedHalfScaleBias", table(dtype), **NO_ONNX)
        rows = fused(5, 24, 4)  # 12 bytes of codes, then a scale and a bias in float16
        yield single(f"Fused8BitRowwiseQuantizedHalfScaleBiasTo{name}", rows, atol=1e-7)
