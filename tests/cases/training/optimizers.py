import numpy as np

from tests.support.recipes import f32, floats, i32, i64, native, positive


def cases():
    lr, step, rows = f32([-0.1]), i64([3]), i32([2, 0, 2])
    two, three = ["x0", "x1"], ["x0", "x1", "x2"]

    def w():
        return floats(4, 2)

    def h():
        return positive(4, 2)

    def g():
        return floats(3, 2)

    for nesterov in (0, 1):
        how = {"momentum": 0.8, "nesterov": nesterov}
        yield native("MomentumSGD", w(), w(), lr, outputs=two, **how)
        yield native("MomentumSGDUpdate", w(), w(), lr, w(), outputs=[*two, "x3"], **how)
        yield native(
            "SparseMomentumSGDUpdate", g(), w(), lr, w(), rows, outputs=[*two, "x3"], **how
        )
    yield native(
        "Adagrad", w(), h(), w(), lr, outputs=[*two, "a", "b"], decay=0.9, weight_decay=0.1
    )
    yield native("SparseAdagrad", w(), h(), rows, g(), lr, outputs=two, weight_decay=0.1)
    yield native("RowWiseSparseAdagrad", w(), positive(4), rows, g(), lr, outputs=two)
    counts, how = np.array([0.0, 1, 2, 3]), {"weight_decay": 0.1, "counter_halflife": 5}
    yield native(
        "RowWiseSparseAdagrad", w(), positive(4), rows, g(), lr, counts, outputs=two, **how
    )
    yield native("Adam", w(), w(), h(), w(), lr, step, outputs=4)
    yield native("SparseAdam", w(), w(), h(), rows, g(), lr, step, outputs=[*three, "a"])
    yield native("RowWiseSparseAdam", w(), w(), positive(4), rows, g(), lr, step, outputs=three)
    yield native("DecayAdagrad", w(), w(), h(), w(), lr, step, outputs=3, weight_decay=0.1)
    yield native("Adadelta", w(), h(), h(), w(), lr, outputs=three)
    yield native("SparseAdadelta", w(), h(), h(), rows, g(), lr, outputs=three)
    yield native("RmsProp", w(), h(), w(), lr, outputs=three, momentum=0.5)
    yield native("Ftrl", w(), positive(4, 2, 2), w(), outputs=two)
    yield native("GFtrl", w(), positive(4, 2, 2), w(), outputs=two)
    yield native("SparseFtrl", w(), positive(4, 2, 2), rows, g(), f32(0.1), outputs=two)
    yield native("Wngrad", w(), positive(1), w(), lr, outputs=two, epsilon=0.5)
    yield native("SparseWngrad", w(), positive(1), rows, g(), lr, outputs=two, epsilon=0.5)
    yield native("Storm", w(), w(), positive(1), w(), lr, outputs=three)
    yield native("SparseStorm", w(), w(), positive(1), g(), rows, lr, outputs=three)
    yield native("ScatterWeightedSum", w(), f32([0.5]), rows, g(), lr, g(), lr, outputs=["x0"])
    for most in (0, 1):
        yield native("SparseNormalize", w(), rows, outputs=["x0"], use_max_norm=most, norm=1.5)
    half = w().astype("float16")
    yield native("Float16SparseNormalize", half, rows, outputs=["x0"], rtol=2e-3)
    for p in (1.0, 2.0):
        yield native("SparseLpRegularizer", w(), rows, outputs=["x0"], p=p, reg_lambda=0.3)
    yield native("EnsureClipped", w(), min=0.0)
    yield native("EnsureClipped", w(), rows, g(), outputs=["x0"], max=0.0)
    yield native("EnsureClipped", f32([float("inf"), -1, 1]), outputs=["x0"], min=0.0)
    for time in (1, 9):
        state = w(), w(), h(), rows, g(), lr, i64([time])
        yield native("SparseAdam", *state, outputs=[*three, "a"], enableRAdam=1, beta2=0.9)
    seen = i64([0, 1, 2, 3])
    state = w(), w(), h(), seen, rows, g(), lr, step
    yield native("SmartDecaySparseAdam", *state, outputs=[*three, "x3"])
    for halflife in (-1, 2):
        state = seen[:, None] * 2, counts, rows, step
        yield native("RowWiseCounter", *state, outputs=two, counter_halflife=halflife)
    yield from fused(lr)
    for time, nesterov in ((1, 0), (2, 1), (7, 0)):
        state = w(), w(), f32([0.1]), f32([0.5]), floats(3), w() / 9, h(), positive(5)
        how = {"curv_win_width": 3, "beta": 0.8, "nesterov": nesterov, "rtol": 1e-3}
        outputs = [f"x{index}" for index in range(8)]
        yield native("YellowFin", *state, w(), i64([time]), outputs=outputs, **how)


def fused(lr):
    """Caffe2's CPU kernels give each segment the weights of the first, so these repeat."""
    lookup = i32([2, 0, 2, 1]), floats(3, 9), lr, i32([2, 0, 2])
    for rows in ("", "RowWise"):
        for kind in ("Sum", "Mean", "WeightedSum"):
            for approximate in ("", "Approx"):
                name = f"{rows}SparseAdagradFusedWithSparseLengths{kind}Gradient{approximate}"
                weights = [f32([0.5, -2, 0.5, -2])] * (kind == "WeightedSum")
                state = floats(4, 9), positive(4) if rows else positive(4, 9), *weights, *lookup
                outputs = ["x0", "x1", *["dweights"] * len(weights)]
                yield native(name, *state, outputs=outputs, weight_decay=0.1)
