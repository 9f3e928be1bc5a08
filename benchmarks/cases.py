"""The accuracy benchmark's measurements. Each runs the product through its command line."""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import taxostack
from benchmarks.measure import PEERS, TAXOSTACK, kept, timed

FOOD = ["pizza", "strawberry", "lobster", "crab", "crayfish"]
Result = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """A data set's folder of manifests, and a time limit."""

    data: Path
    seconds: int

    @property
    def name(self) -> str:
        return f"{self.data.name}-{self.seconds}"

    @property
    def run(self) -> Path:
        return self.data.parent / "runs" / self.name

    def kept(self, what: str, measure: Any) -> Result:
        return kept(self.data.parent, f"{self.name}-{what}", measure)

    def fit_into(self, run: Path, manifest: Path, *options: object) -> Result:
        cost = timed(
            *TAXOSTACK, "fit", manifest, "--out", run, "--time-limit", self.seconds, *options
        )
        return cost | json.loads((run / "model/model.json").read_text())["card"]["summary"]

    def fit(self) -> Result:
        def measure() -> Result:
            shutil.rmtree(self.run, ignore_errors=True)
            return self.fit_into(self.run, self.data / "train.csv")

        return self.kept("fit", measure)

    def copy(self, purpose: str) -> Path:
        """Files in a run never change in place, so links are as good as copies."""
        self.fit()
        target = self.run.with_name(f"{self.name}-{purpose}")
        shutil.rmtree(target, ignore_errors=True)
        return Path(shutil.copytree(self.run, target, copy_function=os.link))

    def test(self, manifest: str = "test") -> Result:
        self.fit()
        return self.kept(manifest, lambda: evaluate(self.run, self.data / f"{manifest}.csv"))

    def precision(self, target: float) -> Result:
        """With the `best` coverage of any threshold on confidence, given the test labels."""

        def measure() -> Result:
            rows = predict(self.run, self.data / "test.csv").sort_values(
                "confidence", ascending=False
            )
            meeting = np.flatnonzero(rows.correct.expanding().mean() >= target) + 1
            judged = evaluate(self.run, self.data / "test.csv", target)
            return judged | {"best": meeting.max(initial=0) / len(rows)}

        self.fit()
        return self.kept(f"precision-{target}", measure)

    def absent_classes(self, *options: object) -> Result:
        """The shares of their items accepted at 0.95: in the whole test set, and singly."""

        def measure() -> Result:
            run, table = (
                self.run.with_name(f"{self.name}-third"),
                pd.read_csv(self.data / "train.csv"),
            )
            shutil.rmtree(run, ignore_errors=True)
            fitted = table.label.drop_duplicates().sample(frac=1 / 3, random_state=0)
            table[table.label.isin(fitted)].to_csv(self.data / "third.csv", index=False)
            self.fit_into(run, self.data / "third.csv", *options)
            rows = predict(run, self.data / "test.csv", "--precision", 0.95)
            is_ok, is_absent = rows.status == "ok", ~rows.truth.isin(fitted)
            model, some = taxostack.load(run), pd.read_csv(self.data / "test.csv")[is_absent][:200]
            singly = [model.predict(some[n : n + 1], precision=0.95) for n in range(len(some))]
            return {
                "absent": is_ok[is_absent].mean(),
                "singly": (pd.concat(singly).status == "ok").mean(),
                "known": is_ok[~is_absent].mean(),
            }

        return self.kept("absent", measure)

    def imbalance(self, *options: object) -> Result:
        """Fitted on 297 fruit and 3 vegetables: the share of 60 cartons accepted at 0.95."""

        def measure() -> Result:
            run, table = (
                self.run.with_name(f"{self.name}-few"),
                pd.read_csv(self.data / "train.csv"),
            )
            shutil.rmtree(run, ignore_errors=True)
            table.label = table.label.str.partition(" > ")[0]
            fruit, vegetables, cartons = (
                table[table.label == kind].sample(count, random_state=0)
                for kind, count in (("Fruit", 297), ("Vegetables", 3), ("Packages", 60))
            )
            pd.concat([fruit, vegetables]).to_csv(self.data / "few.csv", index=False)
            cartons.to_csv(self.data / "cartons.csv", index=False)
            self.fit_into(run, self.data / "few.csv", *options)
            rows = predict(run, self.data / "cartons.csv", "--precision", 0.95)
            return {"accepted": (rows.status == "ok").mean()}

        return self.kept("imbalance", measure)

    def probe(self, backbone: str, size: int, peer: str = "linear_probe") -> Result:
        arguments = self.data / "train.csv", self.data / "test.csv", backbone, size
        return self.kept(peer, lambda: timed(sys.executable, PEERS / f"{peer}.py", *arguments))

    def pseudo_labelled(self) -> Result:
        def measure() -> Result:
            run, unlabelled = self.copy("pseudo"), self.data / "unlabelled.csv"
            pd.read_csv(self.data / "test.csv").drop(columns="label").to_csv(
                unlabelled, index=False
            )
            cost = timed(sys.executable, "-m", "pipelines.pseudo_label", run, unlabelled)
            rows = predict(run, self.data / "test.csv")
            return cost | {
                "accuracy": rows.correct.mean(),
                "mean_confidence": rows.confidence.mean(),
            }

        return self.kept("pseudo", measure)

    def without(self, evidence: str) -> Result:
        def measure() -> Result:
            run = self.copy("ablation")
            (run / "settings.toml").write_text(f"evidence.{evidence} = false")
            return self.fit_into(run, self.data / "train.csv", "--config", run / "settings.toml")

        return self.kept(f"without-{evidence}", measure)

    def flipped_labels(self) -> Result:
        """The share of 5% flipped labels that are among the top 7.5% of the suspects."""

        def measure() -> Result:
            run, table, random = (
                self.copy("flipped"),
                pd.read_csv(self.data / "train.csv"),
                np.random.default_rng(0),
            )
            flipped, classes = table.sample(frac=0.05, random_state=0), table.label.unique()
            table.loc[flipped.index, "label"] = [
                random.choice(classes[classes != label]) for label in flipped.label
            ]
            table.to_csv(run / "flipped.csv", index=False)
            self.fit_into(run, run / "flipped.csv")
            top = pd.read_csv(run / "suspects.csv").id[: int(0.075 * len(table))]
            return {"found": flipped.image.isin(top).mean()}

        return self.kept("flipped", measure)

    def strangers(self, caltech: Path) -> Result:
        def measure() -> Result:
            table, manifest = pd.read_csv(caltech / "test.csv"), caltech / "not-food.csv"
            table[~table.label.isin(FOOD)].sample(400, random_state=0).to_csv(manifest, index=False)
            return {
                "review": (
                    predict(self.run, manifest, "--precision", 0.95).status == "review"
                ).mean()
            }

        self.fit()
        return self.kept("strangers", measure)

    def added_classes(self) -> Result:
        """Ten classes are left out of the fit, and then added from five photos each."""

        def measure() -> Result:
            run, table = (
                self.run.with_name(f"{self.name}-add"),
                pd.read_csv(self.data / "train.csv"),
            )
            shutil.rmtree(run, ignore_errors=True)
            new = table.label.drop_duplicates().sample(10, random_state=0)
            table[~table.label.isin(new)].to_csv(self.data / "old.csv", index=False)
            table[table.label.isin(new)].groupby("label").sample(5, random_state=0).to_csv(
                self.data / "new.csv", index=False
            )
            self.fit_into(run, self.data / "old.csv")
            before = predict(run, self.data / "test.csv")
            cost = timed(*TAXOSTACK, "add", run, self.data / "new.csv")
            after, is_new = predict(run, self.data / "test.csv"), before.truth.isin(new)
            old = {
                "old_before": before.correct[~is_new].mean(),
                "old_after": after.correct[~is_new].mean(),
            }
            return cost | old | {"new": after.correct[is_new].mean()}

        return self.kept("add", measure)


def evaluate(run: Path, manifest: Path, precision: float = 0.95) -> Result:
    return timed(*TAXOSTACK, "evaluate", run, manifest, "--json", "--precision", precision)


def predict(run: Path, manifest: Path, *options: object) -> pd.DataFrame:
    """With each item's `truth`. The time is in `attrs`."""
    cost = timed(
        *TAXOSTACK, "predict", run, manifest, "--out", run / "predictions.parquet", *options
    )
    table = pd.read_csv(manifest)
    items = table.drop_duplicates("id") if "id" in table else table
    rows = pd.read_parquet(run / "predictions.parquet").assign(truth=items.label.to_numpy())
    rows["correct"] = rows.label == rows.truth
    rows.attrs = cost
    return rows
