import numpy as np

from tests.support.recipes import Weight, f32, floats, i32, i64, single


def cases():
    yield single("Logit", f32([-1, 0, 0.3, 0.999, 1, 2]))
    yield single("Logit", floats(2, 3), eps=0.1)
    yield single("ReplaceNaN", f32([[1, np.nan], [np.inf, 0]]), value=-2.5)
    yield single("ReplaceNaN", np.array([np.nan, 3]))
    yield single("BatchBoxCox", floats(3, 4), Weight(f32([0, 1e-3, 2, -0.5])), Weight(floats(4)))
    yield single(
        "BatchBoxCox", *(floats(*shape, dtype="float64") for shape in ([2, 2, 2], [4], [4]))
    )

    name, x = "PiecewiseLinearTransform", f32([[-5, 0], [0, 1], [0.5, 2], [1, 2.5], [2, 3], [9, 4]])
    two = {"bounds": f32([0, 1, 2, 2, 1, 1, 2, 3]), "slopes": floats(6), "intercepts": floats(6)}
    one = {"bounds": f32([0, 1, 3]), "slopes": floats(2), "intercepts": floats(2)}
    yield single(name, x, **two)
    yield single(name, x, *two.values(), refused=["open"])
    for predictions in x, x[:, :1], x[:, 0]:
        yield single(name, predictions, *map(Weight, one.values()), binary=1)

    yield single("IndexHash", i32([0, 1, -1, 200, 2**31 - 1, -(2**31)]), seed=7, modulo=1000003)
    yield single("IndexHash", i64([[0, -77], [2**63 - 1, -(2**63)]]), seed=-3, modulo=2**61 - 1)
    x = f32([[2.5, 0, -0.5], [7, 0, 4], [2.4, 0, 0.49999997], [9, 0, 5]])
    digits = {"col_ids": [2, 0], "categorical_limits": [3, 4], "vals": [4, -1, 0, 7, 2, 3, 7]}
    yield single("NGramFromCategorical", x, **digits)
