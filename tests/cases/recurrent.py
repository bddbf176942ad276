from tests.support.recipes import Recipe, floats, op, subnet


def running_sum(first, offsets):
    """Two sequences, and a step net that is stored as text, as in old files."""
    step = [op("Mul", ["x_t", "z_t"], "t"), op("Add", ["t", "old"], "t"), op("Tanh", "t", "new")]
    outputs = [f"y{index}" for index in range(len(offsets))]
    rnn = op(
        "RecurrentNetwork",
        ["x", "z", "first"],
        [*outputs, "workspaces"],
        step_net=str(subnet(step, ["x_t", "z_t", "old"])),
        recurrent_states=["history"],
        initial_recurrent_state_ids=[2],
        link_internal=["old", "new", "x_t", "z_t"],
        link_external=["history", "history", "x", "z"],
        link_offset=[0, 1, 0, 0],
        alias_src=["history"] * len(offsets),
        alias_dst=outputs,
        alias_offset=offsets,
    )
    given = {"x": floats(4, 2, 3), "z": floats(5, 2, 3), "first": first}
    return Recipe("RecurrentNetwork", [rnn], given, outputs)


def cases():
    yield running_sum(floats(1, 2, 3), [1, -1])
    yield running_sum(floats(2, 3), [0, -2, 3])
    yield running_sum(floats(3), [-1])
