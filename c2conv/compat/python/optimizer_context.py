"""`with UseOptimizer({"BIAS": optimizer})` gives some parameters an optimizer of their own."""

from c2conv.compat.python.modifier_context import DEFAULT_MODIFIER, ModifierContext

DEFAULT_OPTIM = DEFAULT_MODIFIER


class OptimizerContext(ModifierContext):
    has_optimizer, get_optimizer = ModifierContext.has, ModifierContext.get


UseOptimizer = OptimizerContext.using
