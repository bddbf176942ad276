from tests.support.recipes import Weight, floats, single


def cases():
    sizes = {"inp_sizes": [2, 3], "out_sizes": [4, 2], "tt_ranks": [1, 3, 1]}
    yield single("TT", floats(3, 6), Weight(floats(8)), Weight(floats(42)), **sizes)
    yield single("TT", floats(2, 2, 3), floats(8), floats(45), **sizes)
