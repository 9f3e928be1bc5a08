"""One stage a module, and the predictor that runs them all."""

from taxostack_core.shadowing import check_not_shadowed

check_not_shadowed()
