"""A net with branches and loops has the gradients of the same operators written out in a row."""

from contextlib import nullcontext

import numpy as np
import pytest

from c2conv.compat.python import core, workspace
from c2conv.compat.python.net_builder import NetBuilder, ops

RANDOM = np.random.default_rng(0)
FEEDS = {
    name: RANDOM.normal(size=shape).astype("float32")
    for name, shape in {"x": (2, 3), "h": (2, 3), "y": (2, 3), "w": (3, 3), "b": (3,)}.items()
}


class Nested:
    def branch(self, holds, then, otherwise=None):
        with ops.IfNet(ops.Const(holds) if isinstance(holds, bool) else holds):
            then()
        if otherwise:
            with ops.Else():
                otherwise()

    def repeat(self, count, body, test=nullcontext):
        turn = ops.Const(-1)
        with ops.WhileNet():
            with ops.Condition():
                test()
                ops.LT([ops.Add([turn, ops.Const(1)], turn), ops.Const(count)])
            body(lambda number: ops.EQ([turn, ops.Const(number)]))


class InARow:
    """Gives each write a name of its own, since only a nested net may overwrite what it needs."""

    def branch(self, holds, then, otherwise=nullcontext):
        (then if holds else otherwise)()

    def repeat(self, count, body, test=nullcontext):
        for turn in range(count):
            test()
            body(turn.__eq__)
        test()


def layer(source="h", target="h"):
    ops.Tanh(ops.Add([ops.FC([source, "w", "b"]), "x"]), target)


def two_branches(holds):
    return lambda c: c.branch(holds, lambda: layer("h", "y"), lambda: ops.Mul(["x", "x"], "y"))


def keeps_the_old_value(holds):
    def program(c):
        ops.Mul(["x", "h"], "y")
        c.branch(holds, lambda: layer("x", "y"))

    return program


def recurrence(count):
    def program(c):
        c.repeat(count, lambda is_turn: layer())
        ops.Copy("h", "y")

    return program


def only_the_last_turn_counts(c):
    c.repeat(3, lambda is_turn: (ops.Mul(["h", "x"], "y"), layer()))


def branch_in_a_loop(c):
    c.repeat(3, lambda is_turn: (c.branch(is_turn(1), lambda: layer("h", "y")), layer()))


def loop_in_a_loop(c):
    c.repeat(2, lambda _: (c.repeat(2, lambda _: layer()), ops.Mul(["y", "h"], "y")))


def the_condition_computes(c):
    c.repeat(2, lambda _: ops.Mul(["y", "h"], "y"), test=layer)


def swaps_two_blobs(c):
    c.repeat(3, lambda _: (ops.Copy("y", "t"), layer("h", "y"), ops.Copy("t", "h")))


def two_loops_share_weights(c):
    c.repeat(2, lambda _: layer())
    c.repeat(2, lambda _: ops.Tanh(ops.Mul([ops.FC(["y", "w", "b"]), "h"]), "y"))


PROGRAMS = {
    "then": two_branches(True),
    "else": two_branches(False),
    "overwritten": keeps_the_old_value(True),
    "kept": keeps_the_old_value(False),
    "recurrence": recurrence(3),
    "no_turns": recurrence(0),
} | {
    program.__name__: program
    for program in (
        only_the_last_turn_counts,
        branch_in_a_loop,
        loop_in_a_loop,
        the_condition_computes,
        swaps_two_blobs,
        two_loops_share_weights,
    )
}


def built(program, style):
    with NetBuilder(_use_control_ops=True) as block:
        for name in FEEDS:
            ops.Copy(f"fed_{name}", name)
        program(style)
        ops.Sqr("y", "loss")
    (net,) = block.get()
    return net


def with_one_write_to_each_blob(net):
    names = {}
    for index, op in enumerate(net.Proto().op):
        op.input[:] = [names.get(name, name) for name in op.input]
        names.update({name: f"{name}.{index}" for name in op.output if name != "loss"})
        op.output[:] = [names.get(name, name) for name in op.output]
    return net


def gradients_of(net):
    found = net.AddGradientOperators(["loss"])
    workspace.ResetWorkspace()
    for name, array in FEEDS.items():
        workspace.FeedBlob(f"fed_{name}", array)
    workspace.CreateNet(net)
    workspace.RunNet(net, 2)  # the second run must not see the first one's tapes
    fetched = {
        name: workspace.FetchBlob(blob) for name, blob in found.items() if "fed_" in str(name)
    }
    return {name: fetched.get(f"fed_{name}", np.zeros_like(FEEDS[name])) for name in FEEDS}


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_match_the_operators_in_a_row(name):
    expected = gradients_of(with_one_write_to_each_blob(built(PROGRAMS[name], InARow())))
    assert any(gradient.any() for gradient in expected.values())
    for blob, gradient in gradients_of(built(PROGRAMS[name], Nested())).items():
        np.testing.assert_allclose(gradient, expected[blob], 1e-4, 1e-6, strict=True, err_msg=blob)


@pytest.mark.parametrize("op_type", ["If", "While", "Do"])
def test_an_operator_written_by_hand_has_a_gradient(op_type):
    body, net = core.Net("body"), core.Net("net")
    body.Mul(["x", "w"], "x")  # If and While need not list w
    body.Const(False, "go")
    arguments = {"then_net" if op_type == "If" else "loop_net": body.Proto()}
    net.Const(True, "go")
    if op_type == "Do":
        scope = net.CreateScope([])
        names = {"inner_blobs": ["x", "w"], "outer_blobs_idx": [0, 1]}
        net.Do(["x", "weight", scope], ["x", scope], net=body.Proto(), **names)
    else:
        getattr(net, op_type)(["go", "x"], ["x"], **arguments)
    gradients = net.AddGradientOperators(["x"])
    weight = "weight" if op_type == "Do" else "w"
    workspace.FeedBlob("x", np.float32([2]))
    workspace.FeedBlob(weight, np.float32([5]))
    workspace.RunNetOnce(net)
    assert workspace.FetchBlobs(["x", gradients["x"], gradients[weight]]) == [[10], [5], [2]]


def test_dropout_in_a_loop_keeps_each_turns_mask():
    with NetBuilder(_use_control_ops=True) as block:
        ops.Copy("x", "y")
        Nested().repeat(2, lambda _: ops.Dropout("y", ["y", "mask"], ratio=0.5, is_test=0))
    (net,) = block.get()
    gradient = net.AddGradientOperators(["y"])["x"]
    workspace.FeedBlob("x", np.ones(200, "float32"))
    workspace.RunNetOnce(net)
    assert set(workspace.FetchBlob("y")) == {0, 4}
    np.testing.assert_array_equal(workspace.FetchBlob(gradient), workspace.FetchBlob("y"))


def test_a_second_backward_pass_through_a_loop_is_refused():
    net = built(recurrence(2), Nested())
    net.AddGradientOperators(["loss"])
    with pytest.raises(RuntimeError, match=r"While.*has a gradient already"):
        net.AddGradientOperators(["y"])
