"""Times the feature table in taxostack and in pandas, and checks that they agree."""

import timeit
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import typer

from benchmarks.scale import class_sizes
from benchmarks.simulation import NETWORKS, Simulated, simulate
from features.memory import Memory
from features.table import SLOTS, level2_columns, propose
from taxostack_core import ragged
from taxostack_core.config import EvidenceSettings
from taxostack_core.topk import TOP
from taxostack_core.workers import keep_freed_memory

KEY = ["item", "code"]


def with_taxostack(train: Simulated, new: Simulated, classes: int) -> dict[str, np.ndarray]:
    observed = replace(train.observed, id_numbers=None)
    memory = Memory.learn(
        observed, train.labels, np.ones(len(train.labels), bool), classes, EvidenceSettings()
    )
    recall, scores = memory.recall(new.observed), new.observed.scores[NETWORKS[0]]
    return level2_columns(propose([scores], recall, memory), scores, [scores], recall, memory)


def with_pandas(train: Simulated, new: Simulated, classes: int) -> pd.DataFrame:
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
    return table


def main(items: int = 500_000) -> None:
    """Four fifths of the items are counted, and one fifth gets features, as in one fold."""
    keep_freed_memory()
    sizes = class_sizes(None)
    data, is_new = simulate(items, sizes, run_length=1_000), np.arange(items) % 5 == 0
    parts = [data.take(np.flatnonzero(mask)) for mask in (~is_new, is_new)]
    builds = [partial(build, *parts, len(sizes)) for build in (with_taxostack, with_pandas)]
    quick, slow = (min(timeit.repeat(build, number=1, repeat=3)) for build in builds)
    ours, theirs = (build() for build in builds)
    for name, values in ours.items():
        # Ranks of scores that differ in the last bit may swap.
        assert np.isclose(values, theirs[name], atol=1e-4).mean() > (
            0.9999 if name == "rank" else 1 - 1e-12
        ), name
    print(
        f"{len(theirs):,} rows, {len(ours)} equal columns: taxostack {quick:.2f} s, pandas "
        f"{slow:.2f} s, {slow / quick:.1f}x"
    )


if __name__ == "__main__":
    typer.run(main)
