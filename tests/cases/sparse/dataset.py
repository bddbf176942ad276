from tests.support.recipes import floats, i32, i64, single, strings


def cases():
    table = {
        "dense": floats(3, 2),
        "a:lengths": i32([2, 0, 1]),
        "a:values:b:lengths": i32([1, 2, 2]),
        "a:values:b:values": strings([b"p", b"q", b"r", b"s", b"t"]),
        "a:values:key": i64([7, 8, 9]),
    }
    names = [f"x{index}" for index in range(len(table))]
    for multiple in (2, 3, 4):
        yield single(
            "TrimDataset", *table.values(), outputs=names, fields=list(table), multiple_of=multiple
        )
    bare = {"fields": ["lengths", "values"], "multiple_of": 2}
    yield single("TrimDataset", i32([2, 1, 1]), i32([7, 8, 9, 10]), outputs=names[:2], **bare)
    yield single("Append", floats(2, 3), floats(1, 3), outputs=["x0"])
    yield single("Append", floats(0), i32([[1, 2]]), outputs=["x0"], refused=["open"])
