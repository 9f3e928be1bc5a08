import pickle

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import taxostack
from tests.support import QUICK, WORDS_ONLY, things


def test_it_works_with_scikit_learns_tools():
    table = things(60)
    estimator = clone(taxostack.Classifier(config=WORDS_ONLY, seed=1))
    assert estimator.get_params()["seed"] == 1
    assert cross_val_score(estimator, table.title, table.label, cv=2).min() > 0.9


def test_arrays_go_in_and_labels_keep_their_type_through_a_pickle():
    labels = np.tile([10, 2, 7], 12)
    colours = 180 * (labels[:, None, None, None] == [2, 7, 10])
    photos = (np.random.default_rng(0).integers(60, size=(36, 16, 16, 3)) + colours).astype(
        np.uint8
    )
    fitted = taxostack.Classifier(config=QUICK | {"stack": {"level2": []}}).fit(
        photos[6:], labels[6:]
    )
    chances, copy = fitted.predict_proba(photos[:6]), pickle.loads(pickle.dumps(fitted))
    del fitted
    assert copy.classes_.tolist() == [2, 7, 10] and np.allclose(chances.sum(axis=1), 1)
    assert copy.predict(list(photos[:6])).tolist() == labels[:6].tolist()
    assert np.array_equal(copy.predict_proba(photos[:6]), chances)
