"""Work that cannot be timed before it is planned. Costs are in the seconds of runtime/pace.py."""

from pipelines.members import ngrams
from pipelines.members.plan import Plan
from stacking.kernel_ridge import LANDMARKS, MOST_EXAMPLES
from taxostack_core.data.catalog import Catalog
from taxostack_core.runtime.pace import core_pace, matrix_pace

CLOSING_FIXED, CLOSING_PER_ITEM, STACK_PER_ITEM = 7, 1e-3, 0.02
GROUPING_PER_ITEM = 1.5e-4
SVM_PER_CLASS, SVM_PER_ITEM = 3e-3, 6e-5  # For each fit.
KERNEL_FIXED, KERNEL_PER_ITEM = 3, 6e-4  # With all its landmarks.
# Of the time left, with photos to look at and without. By judgement.
SHARE = {True: 0.5, False: 1.0}


def kernel_seconds(rows: int) -> float:
    size = min(rows / LANDMARKS, 1)
    return size * (KERNEL_FIXED * size + KERNEL_PER_ITEM * rows) * matrix_pace()


def storing_seconds(photos: int) -> float:
    """For one trunk's features and its discriminant."""
    return (1.5 + photos * 2e-4) * core_pace()


def stack_seconds(items: int) -> float:
    """With all nine learners."""
    return least_stack_seconds(items) + STACK_PER_ITEM * items * core_pace()


def least_stack_seconds(items: int) -> float:
    """For the folds, the blend, the calibration and the report."""
    return (CLOSING_FIXED + CLOSING_PER_ITEM * items) * core_pace()


def add_text_heads(plan: Plan, catalog: Catalog, folds: int, seconds: float) -> None:
    """All if they fit. Otherwise kernels where they are exact, and SVMs on more items."""
    items, has_photos = int(catalog.details.has_text.sum()), bool(len(catalog.photos))
    examples = min(items, ngrams.MOST_EXAMPLES)
    per_fit = SVM_PER_CLASS * len(catalog.taxonomy) + SVM_PER_ITEM * examples
    svms = (2 * folds + 3) * per_fit * core_pace()
    one_kernel = kernel_seconds(min(items, MOST_EXAMPLES + 2 * plan.stack_items))
    plan.kernel_heads, allowed = 1 + has_photos, SHARE[has_photos] * seconds
    if svms + plan.kernel_heads * one_kernel > allowed:
        plan.ngram_head = items > LANDMARKS
        affordable = int((allowed - plan.ngram_head * svms) / one_kernel)
        plan.kernel_heads = max(min(affordable, plan.kernel_heads), int(not plan.ngram_head))
    grouping = GROUPING_PER_ITEM * items * core_pace()
    plan.text_seconds = grouping + plan.ngram_head * svms + plan.kernel_heads * one_kernel
