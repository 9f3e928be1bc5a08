"""The stages' entry points, and the folders that do their work."""

from taxostack_core.runtime.shadowing import check_not_shadowed

check_not_shadowed()
