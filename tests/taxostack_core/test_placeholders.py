import numpy as np
import pytest

from taxostack_core.data.catalog import Catalog
from taxostack_core.data.placeholders import find_placeholders
from taxostack_core.photos.sources import InMemory, Photos


@pytest.mark.parametrize(
    ("classes", "uses", "is_placeholder"),
    [
        ("abcdefgh", "abcde", True),
        ("ab", "ab" * 5, True),
        ("aaaaaaab", "aaaaaaab" * 3, True),
        ("abcdefgh", "abc" * 2, False),
        ("abcdefgh", "ab" * 20, False),
        ("abcdefgh", "a" * 30 + "bcdef", False),
        ("a", "a" * 30, False),
    ],
)
def test_only_a_photo_that_says_nothing_of_the_class_is_one(classes, uses, is_placeholder):
    labels = list(classes * 20 + uses)
    hashes = np.minimum(np.arange(len(labels)), len(classes) * 20)
    photos = Photos.of([InMemory(b"")] * len(labels))
    catalog = Catalog.build("", labels, np.ones(len(labels), int), photos, labels)
    assert find_placeholders(catalog, hashes) == ((hashes[-1],) if is_placeholder else ())
