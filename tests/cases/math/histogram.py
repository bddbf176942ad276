import numpy as np

from tests.support.recipes import f32, floats, single


def cases():
    yield single(
        "Histogram", f32([-1, 0, 1, 2, 3, np.nan]), floats(3, 3), bin_edges=[0.0, 1.0, 2.0]
    )
    yield single("Histogram", floats(20, dtype="float64"), bin_edges=[-1.0, 0.1])
    for spacing in ("linear", "logarithmic"):
        for inputs, arguments in [
            ([floats(4, 5), floats(3)], {"num_bins": 4}),
            ([floats(9, dtype="float64")], {"num_bins": 3, "abs": 1}),
            ([floats(9)], {"num_bins": 1, "logspace_start": 0.5}),
            ([f32([2, 2])], {"num_bins": 2}),
            ([f32([])], {"num_bins": 2}),
        ]:
            yield single(
                "SelfBinningHistogram", *inputs, outputs=2, bin_spacing=spacing, **arguments
            )

    parts = floats(3, 7), floats(0), floats(20) * 3
    for fraction in (0.0, 0.01, 0.3, 0.9, 1.0):
        yield single("Quantile", *parts, quantile=fraction, refused=["export"], rtol=0, atol=0)
    ties = np.round(floats(50, dtype="float64"), 1) - 3
    for tolerance in (0.2, 1e-6):
        yield single(
            "Quantile", ties, quantile=0.5, abs=0, tol=tolerance, refused=["export"], rtol=0, atol=0
        )
