from tests.support.recipes import Recipe, f32, floats, i64, native, op

WARMUPS = {"constant_warmup_num_iter": 2, "linear_warmup_num_iter": 2}
POLICIES = {
    "fixed": {},
    "step": {"stepsize": 3, "gamma": 0.5},
    "exp": {"gamma": 0.9},
    "inv": {"gamma": 0.1, "power": 0.75},
    "poly": {"max_iter": 10, "power": 2.0},
    "gate": {"num_iter": 3, "multiplier_1": 0.2, "multiplier_2": 0.7},
    "slope": {"num_iter_1": 2, "num_iter_2": 6, "multiplier_1": 0.2, "multiplier_2": 0.7},
    "linearWarmup": {"num_iter": 4, "start_multiplier": 0.1},
    "constantWarmup": {"num_iter": 4},
    "pieceWarmup": {"n1": 2, "n2": 5, "m1": 0.1, "m2": 0.3},
    "alter": {"active_period": 2, "inactive_period": 3, "active_first": 0},
    "hill": {
        "num_iter": 3,
        "start_multiplier": 0.1,
        "gamma": 0.5,
        "power": 1.0,
        "end_multiplier": 0.4,
    },
    "cyclical": {"max_lr": 0.9, "stepsize": 2, "decay": 0.5},
    "cosine": {"min_lr": 0.1, "max_lr": 0.9, "period": 2, "t_mult": 2.0},
    "constantThenLinearWarmup": WARMUPS,
    "compositeCosine": {**WARMUPS, "cosine_period": 3},
    "compositeCyclical": {**WARMUPS, "cyclical_step_size": 2, "cyclical_max_lr": 0.9},
    "composite": {
        "sub_policy_num_iters": [3, 2],
        "sub_policy_0_policy": "fixed",
        "sub_policy_0_lr_scale": 0.3,
        "sub_policy_1_policy": "exp",
        "sub_policy_1_gamma": 0.9,
    },
}


def cases():
    lr, step = f32([-0.1]), i64([3])

    def w():
        return floats(4, 2)

    yield native("Lars", w(), w(), f32([0.1]), f32([1]), f32([9]))
    yield native("Lars", w(), w(), f32([0.1]), f32([0.001]), f32([9]))
    yield native("Iter", step, outputs=["x0"])
    yield native("ClipTensorByScaling", w(), f32(3), f32([0.5]), threshold=2.0)
    for count in (2, 3):
        yield native("WeightScale", w(), i64([count]), stepsize=2, upper_bound_iter=4, scale=0.5)
    for normalized in (0, 1):
        yield native("LearningRateAdaption", lr, w(), w(), normalized_lr_adaption=normalized)
    for policy, arguments in POLICIES.items():
        counts = {f"t{time}": i64([time]) for time in range(9)}
        ops = [
            op("LearningRate", t, f"r{t}", base_lr=-0.5, policy=policy, **arguments) for t in counts
        ]
        yield Recipe(policy, ops, counts, [f"r{t}" for t in counts], refused=["export"])
    yield native("LearningRate", i64([40]), base_lr=1.0, policy="cosine")
