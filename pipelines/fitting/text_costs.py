"""Which text heads fit the time. Costs are seconds on two Zen 5 cores."""

from pipelines.members import kernel, ngrams
from pipelines.members.plan import Plan
from stacking.kernel_ridge import LANDMARKS
from taxostack_core.data.catalog import Catalog

GROUPING_PER_ITEM = 1e-4
SVM_PER_CLASS, SVM_PER_ITEM = 3e-3, 4e-5  # For each fit.
KERNEL_FIXED, KERNEL_PER_ITEM = 1.5, 3.5e-4  # With all its landmarks.
# Of the time left, with photos to look at and without. By judgement.
SHARE = {True: 0.5, False: 1.0}


def add_text_heads(plan: Plan, catalog: Catalog, folds: int, seconds: float) -> None:
    """Both kinds if they fit. Otherwise kernels where they are exact, and SVMs on more items."""
    items, has_photos = int(catalog.details.has_text.sum()), bool(len(catalog.photos))
    per_fit = SVM_PER_CLASS * len(catalog.taxonomy) + SVM_PER_ITEM * min(
        items, ngrams.MOST_EXAMPLES
    )
    svms, size = (2 * folds + 1) * per_fit, min(items / LANDMARKS, 1)
    scored = min(items, kernel.MOST_EXAMPLES + 2 * plan.stack_items)
    kernels = (1 + has_photos) * size * (KERNEL_FIXED * size + KERNEL_PER_ITEM * scored)
    if svms + kernels > SHARE[has_photos] * seconds:
        plan.kernel_heads, plan.ngram_head = items <= LANDMARKS, items > LANDMARKS
    plan.text_seconds = (
        GROUPING_PER_ITEM * items + plan.ngram_head * svms + plan.kernel_heads * kernels
    )
