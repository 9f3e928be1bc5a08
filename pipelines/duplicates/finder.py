"""From a catalogue to its groups of duplicates."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from pipelines.duplicates import candidates
from pipelines.duplicates.comparison import copy_scores, measures
from pipelines.duplicates.placeholders import placeholder_pictures
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.folds import linked
from taxostack_core.data.scan import NAMED_AT_MOST, Pixels, Scan, scan
from taxostack_core.errors import UnreadablePhoto, UserError
from taxostack_core.numeric import ragged
from taxostack_core.photos.decode import longest_side
from taxostack_core.runtime.allocator import keep_freed_memory
from taxostack_core.runtime.progress import progress, say
from taxostack_core.runtime.threads import cores, in_order, threads
from taxostack_core.store.run_store import Run

LEAST_SCORE = 0.5
CACHE_GB = 2  # 40,000 photos. The rest are decoded again when they are compared.
PAIRS_AT_ONCE = 32


@dataclass(frozen=True)
class Duplicates:
    """`item` and `photo` number the items and photos of `catalog`, which are the readable ones."""

    catalog: Catalog
    # Rows of group, item, score and the photo that matched.
    members: pd.DataFrame
    # Rows of photo and users, the most used first.
    placeholders: pd.DataFrame

    def table(self) -> pd.DataFrame:
        items, given = self.members.item.to_numpy(), self.catalog.frame_ids
        ids = pd.Series(self.catalog.ids[items]) if given is None else given.iloc[items]
        rows = {
            "group": self.members.group.array,
            "id": ids.array,
            "score": self.members.score.array,
        }
        # pandas cannot merge or group on a name that is both a column and an index level.
        names = [None if name in rows else name for name in ids.index.names]
        return pd.DataFrame(rows, ids.index.set_names(names))


def find_duplicates(catalog: Catalog) -> Duplicates:
    if not len(catalog.photos):
        raise UserError(f"{catalog.source} names no photos.")
    catalog.require_most_photos()
    with TemporaryDirectory() as scratch:
        scanned, pairs = measured_pairs(catalog, Path(scratch))
    matches = pairs.assign(score=copy_scores(pairs))
    found = grouped(scanned, matches[matches.score >= LEAST_SCORE])
    for photo, users in found.placeholders.head(NAMED_AT_MOST).itertuples(index=False):
        name = found.catalog.photos.name(photo)
        say(f"{name} is on {users:,} items. It is taken for a placeholder, and joins none.")
    if (more := len(found.placeholders) - NAMED_AT_MOST) > 0:
        say(f"So are {more:,} more photos.")
    return found


def measured_pairs(catalog: Catalog, scratch: Path) -> tuple[Scan, pd.DataFrame]:
    """The `measures` of distinct photos that look alike, numbered in `one` and `other`."""
    keep_freed_memory()
    scanned = scan(catalog, Run(scratch), candidates.BACKBONE.size, CACHE_GB)
    if not len(pixels := scanned.pixels):
        raise UserError(f"No photo in {catalog.source} can be read.")
    return scanned, _measured(pixels, candidates.near_pairs(candidates.describe(pixels, scratch)))


def _measured(pixels: Pixels, pairs: np.ndarray) -> pd.DataFrame:
    @cache
    def side_of(photo: int) -> int:
        with suppress(UnreadablePhoto):
            return longest_side(pixels.photos.read(photo)) or pixels.size
        return pixels.size

    def measure(part: np.ndarray) -> pd.DataFrame:
        photos, place = np.unique(part, return_inverse=True)
        squares, sides = pixels[photos], np.array(list(map(side_of, photos.tolist())))
        found = measures(squares[place[:, 0]], squares[place[:, 1]], sides[place].min(axis=1))
        return found.assign(one=part[found.index, 0], other=part[found.index, 1])

    # A photo beside itself joins nothing, and gives the result its columns even if it is empty.
    pairs = np.vstack([[0, 0], pairs])
    parts = (pairs[rows] for rows in ragged.slices(len(pairs), PAIRS_AT_ONCE))
    found = []
    with progress("Comparing", len(pairs)) as advance, threadpool_limits(1, "blas"):
        for part in in_order(measure, parts, threads(), 2 * cores()):
            found.append(part)
            advance(PAIRS_AT_ONCE)
    return pd.concat(found, ignore_index=True).query("one != other")


def grouped(scanned: Scan, matches: pd.DataFrame) -> Duplicates:
    """Photos that match are one picture, and items that share a picture are one group."""
    catalog, photos = scanned.catalog, len(scanned.pixels)
    ends = matches[["one", "other"]].to_numpy().ravel()
    picture = linked(photos, ends, np.arange(len(matches)).repeat(2))
    uses = pd.DataFrame({"item": ragged.owners(catalog.offsets), "file": scanned.photo})
    uses = uses.assign(photo=uses.index, picture=picture[scanned.photo])
    uses = uses.drop_duplicates(["item", "file"])
    uses["score"] = _best_matches(uses, matches, photos)[uses.file]
    uses = uses.sort_values("score", ascending=False, kind="stable")
    uses = uses.drop_duplicates(["item", "picture"])
    uses["users"] = uses.groupby("picture").item.transform("size")
    is_placeholder = uses.picture.isin(placeholder_pictures(uses, catalog.details))
    placeholders = uses[is_placeholder].drop_duplicates("picture")[["photo", "users"]]
    uses = uses[(uses.users > 1) & ~is_placeholder]
    group = linked(len(catalog), uses.item.to_numpy(), uses.picture.to_numpy())
    members = uses.drop_duplicates("item").assign(group=lambda rows: group[rows.item])
    # One doubtful match can join two sets of exact copies, whose own scores would hide it.
    doubts = uses.picture.map(matches.score.groupby(picture[matches.one]).min()).fillna(1)
    members["weakest"] = -members.group.map(doubts.groupby(group[uses.item]).min())
    members = members.sort_values(["weakest", "group", "item"], ignore_index=True)
    members["group"] = pd.factorize(members.group)[0] + 1
    return Duplicates(
        catalog,
        members[["group", "item", "score", "photo"]],
        placeholders.sort_values("users", ascending=False, kind="stable"),
    )


def _best_matches(uses: pd.DataFrame, matches: pd.DataFrame, photos: int) -> np.ndarray:
    """For each distinct file, its best score with another item's. A shared file scores 1."""
    best = (np.bincount(uses.file, minlength=photos) > 1).astype(float)
    only_user = np.empty(photos, int)
    only_user[uses.file] = np.where(best[uses.file], -1 - uses.file, uses.item)
    is_within = only_user[matches.one] == only_user[matches.other]
    for end in (matches.one, matches.other):
        # A match within an item links its photos, but is no evidence against another item.
        np.maximum.at(best, end.to_numpy(), np.where(is_within, LEAST_SCORE, matches.score))
    return best.round(4)
