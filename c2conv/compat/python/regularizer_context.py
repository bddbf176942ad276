"""`with UseRegularizer({"WEIGHT": regularizer})` offers regularizers to the code in its block."""

from c2conv.compat.python.modifier_context import ModifierContext


class RegularizerContext(ModifierContext):
    has_regularizer, get_regularizer = ModifierContext.has, ModifierContext.get


UseRegularizer = RegularizerContext.using
