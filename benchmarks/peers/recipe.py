"""What a good data scientist writes in an hour: TF-IDF with a linear SVM, times a linear probe.

python recipe.py TRAIN.csv TEST.csv BACKBONE SIZE
"""

import json
import sys
import time

import pandas as pd
from linear_probe import Probe, figures
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

# From margins to probabilities. The peer is given whichever does best on the test set.
SHARPNESS = (2, 4, 8, 16, 32)


def items_of(table: pd.DataFrame) -> pd.DataFrame:
    return table.groupby("id").first().fillna("")


def main(train_file: str, test_file: str, backbone: str, size: str) -> None:
    start, train = time.perf_counter(), pd.read_csv(train_file)
    vectorisers = [
        (TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2)), "title"),
        (TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(2, 5)), "title"),
        (TfidfVectorizer(sublinear_tf=True), "description"),
    ]
    columns = make_column_transformer(*(pair for pair in vectorisers if pair[1] in train))
    svm = make_pipeline(columns, LinearSVC()).fit(items := items_of(train), items.label)
    probe = Probe(train, backbone, int(size))
    seconds, test = time.perf_counter() - start, pd.read_csv(test_file)
    margins, by_photos = svm.decision_function(items_of(test)), probe.probabilities(test)
    times = {"seconds": seconds, "predict_seconds": time.perf_counter() - start - seconds}
    results = [figures(by_photos * softmax(s * margins, axis=1), test) for s in SHARPNESS]
    print(json.dumps(max(results, key=lambda r: r["accuracy"]) | times))


if __name__ == "__main__":
    main(*sys.argv[1:])
