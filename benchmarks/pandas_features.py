"""Times the feature table in taxostack and in pandas, and checks that they agree."""

import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import typer

from benchmarks.scale import FULL_SIZE, class_sizes
from benchmarks.simulation import NETWORKS, Simulated, simulate
from features.columns import FeatureTable
from features.index import EvidenceChoice, LabelIndex
from features.matches import SLOTS
from pipelines.model.card import Blend
from pipelines.model.evidence import gather_in_chunks
from taxostack_core.config import EvidenceSettings
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TOP
from taxostack_core.runtime.allocator import keep_freed_memory

KEY = ["item", "code"]


def with_taxostack(train: Simulated, new: Simulated, classes: int) -> list[FeatureTable]:
    index = LabelIndex.fit(
        train.observed,
        train.labels,
        Taxonomy.of(map(str, range(classes))),
        EvidenceChoice.of(EvidenceSettings()),
    )
    lookup = index.look_up(new.observed)
    chunks = gather_in_chunks(new.observed, Blend(weights={NETWORKS[0]: 1}), "joint", lookup, index)
    return [evidence.tables[0] for evidence in chunks]


def with_pandas(train: Simulated, new: Simulated, classes: int) -> list[FeatureTable]:
    offsets, scores = new.observed.offsets, new.observed.scores[NETWORKS[0]]
    photos = pd.DataFrame(
        {
            "item": ragged.owners(offsets),
            "slot": ragged.positions(offsets),
            "hash": new.observed.hashes,
        }
    )
    net = photos.loc[photos.index.repeat(TOP)].assign(
        place=np.tile(np.arange(TOP), len(photos)),
        code=scores.classes.ravel(),
        value=scores.scores.ravel(),
    )
    seen = pd.DataFrame(
        {"hash": train.observed.hashes, "code": train.labels[ragged.owners(train.observed.offsets)]}
    )
    counts = seen.groupby(["hash", "code"]).size().reset_index(name="value")
    counts = counts.sort_values(["hash", "value", "code"], ascending=[True, False, True])
    counts["place"] = counts.groupby("hash").cumcount()
    hits = photos.merge(counts[counts.place < TOP], on="hash")
    hits["share"] = hits.value / hits.groupby(["item", "slot"]).value.transform("sum")
    sizes = pd.Series(train.labels).value_counts().reindex(range(classes), fill_value=0)
    frequency = np.log2((sizes + 1) / (sizes.mean() + 1)).round()

    table = pd.concat([net[KEY], hits[KEY]]).drop_duplicates().sort_values(KEY)
    table = table.merge(photos.groupby("item").size().reset_index(name="photos"), on="item")
    of_net = (
        net.assign(log=np.log1p(net.value / 1e-3), first=net.place == 0)
        .groupby(KEY)
        .agg(
            mean=("value", "sum"),
            max=("value", "max"),
            log_mean=("log", "sum"),
            first_choices=("first", "sum"),
        )
    )
    of_hits = hits.groupby(KEY).agg(
        hash_total=("value", "sum"), hash_share=("share", "sum"), hash_photos=("value", "size")
    )
    table = table.merge(of_net, on=KEY, how="left").merge(of_hits, on=KEY, how="left").fillna(0)
    for name in ("mean", "log_mean", "first_choices", "hash_share"):
        table[name] /= table.photos
    by_item = table.groupby("item")
    table["best"], table["candidates"] = (
        by_item["mean"].transform("max"),
        by_item.code.transform("size"),
    )
    table["behind_best"] = table.best - table["mean"]
    table["rank"] = by_item["mean"].rank(method="first", ascending=False) - 1
    table["behind_log_mean"] = by_item.log_mean.transform("max") - table.log_mean
    table["hash_against"] = by_item.hash_total.transform("sum") - table.hash_total
    table["members_least"] = table["members_most"] = table["members_mean"] = table["mean"]
    for source, rows in (("net", net), ("hash", hits)):
        for slot in range(SLOTS):
            names = {
                "place": f"{source}_rank_photo{slot + 1}",
                "value": f"{source}_match_photo{slot + 1}",
            }
            table = table.merge(
                rows.loc[rows.slot == slot, [*KEY, *names]].rename(columns=names),
                on=KEY,
                how="left",
            )
            table = table.fillna({names["place"]: TOP, names["value"]: 0})
        rows = rows.assign(
            column=rows.slot * TOP + rows.place, **{"class": rows.code.map(frequency)}
        )
        for kind, blank in (("class", -32), ("value", 0)):
            wide = rows.pivot(index="item", columns="column", values=kind)
            wide = wide.reindex(index=range(len(offsets) - 1), columns=range(SLOTS * TOP)).fillna(
                blank
            )
            table = table.merge(
                wide.add_prefix(f"raw_{source}_{kind}"), left_on="item", right_index=True
            )
    table = table.drop(columns=KEY)
    return [FeatureTable(dict.fromkeys(table, 0), table.to_numpy(np.float32))]


def both_ways(items: int) -> list[Callable[[], list[FeatureTable]]]:
    """Four fifths of the items are counted, and one fifth gets features, as in one fold."""
    sizes, is_new = class_sizes(None), np.arange(items) % 5 == 0
    data = simulate(items, sizes, run_length=1_000)
    scores = {NETWORKS[0]: data.observed.scores[NETWORKS[0]]}
    data = replace(data, observed=replace(data.observed, scores=scores))
    parts = [data.take(np.flatnonzero(mask)) for mask in (~is_new, is_new)]
    return [partial(build, *parts, len(sizes)) for build in (with_taxostack, with_pandas)]


def require_same_values(ours: list[FeatureTable], theirs: FeatureTable) -> None:
    assert sorted(ours[0].names) == sorted(theirs.names)
    for place, name in enumerate(ours[0].names):
        values = np.concatenate([table.values[:, place] for table in ours])
        same = np.isclose(values, theirs.values[:, theirs.names.index(name)], atol=1e-4)
        # Ranks of scores that differ in the last bit may swap.
        assert same.mean() > 0.9999 if name == "rank" else same.all(), name


def main(items: int = FULL_SIZE // 10) -> None:
    """Both sides end with the float32 matrix that a learner reads. Each is the best of five."""
    keep_freed_memory()
    builds = both_ways(items)
    quick, slow = (min(timeit.repeat(build, number=1, repeat=5)) for build in builds)
    ours, (theirs,) = (build() for build in builds)
    require_same_values(ours, theirs)
    print(
        f"{len(theirs.values):,} rows, {len(theirs.names)} equal columns: taxostack "
        f"{quick:.3f} s, pandas {slow:.3f} s, {slow / quick:.1f}x"
    )


if __name__ == "__main__":
    typer.run(main)
