"""Fitted trees as ONNX graphs, which score quickly and need none of the libraries that fit them."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from taxostack_core.numeric import ragged
from taxostack_core.numeric.onnx_runner import OUTPUT, open_session
from taxostack_core.runtime.threads import threads

Scorer = Callable[[np.ndarray], np.ndarray]
ROWS, ROWS_PER_CALL = "rows", 1_024


class Tree(NamedTuple):
    """A row a node, the root first. Values up to the threshold go `left`; a leaf has -1."""

    column: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray


def of_treelite(model: Any, is_strict: bool = False, scale: float = 1) -> Iterator[Tree]:
    """With `is_strict`, as in XGBoost, a value at the threshold goes right."""
    for number in range(model.num_tree):
        field = model.get_tree_accessor(number).get_field
        exact, threshold = field("threshold"), field("threshold").astype(np.float32)
        is_too_high = threshold >= exact if is_strict else threshold > exact
        threshold[is_too_high] = np.nextafter(threshold[is_too_high], np.float32(-np.inf))
        value = field("leaf_value") * scale
        # Fields are views, which do not keep the model alive.
        column, left, right = (field(name).copy() for name in ("split_index", "cleft", "cright"))
        yield Tree(column, threshold, left, right, value)


def of_catboost(stored: dict[str, Any]) -> Iterator[Tree]:
    """From its JSON. A level has one split, and the last is a leaf number's highest bit."""
    for tree in stored["oblivious_trees"]:
        splits, leaves = (tree["splits"] or [])[::-1], np.array(tree["leaf_values"])
        inner, width = np.arange(len(leaves) - 1), 2 ** np.arange(len(splits))
        column, border = (
            np.repeat([s[key] for s in splits], width) for key in ("float_feature_index", "border")
        )
        nodes = column, border, 2 * inner + 1, 2 * inner + 2
        padded = (np.append(values, np.full(len(leaves), -1)) for values in nodes)
        yield Tree(*padded, np.append(0.0 * inner, leaves))  # type: ignore[call-arg]


def as_graph(trees: list[Tree]) -> bytes:
    """Its output is the sum of the trees' leaves."""
    from onnx import TensorProto, helper

    nodes, offsets = (
        Tree(*map(np.concatenate, zip(*trees, strict=True))),
        ragged.offsets_of([len(t.left) for t in trees]),
    )
    tree, node, is_leaf = ragged.owners(offsets), ragged.positions(offsets), nodes.left < 0

    def of_splits(values: np.ndarray, kind: type) -> list:
        return list(np.where(is_leaf, 0, values).astype(kind).tolist())

    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        [ROWS],
        [OUTPUT],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=tree.tolist(),
        nodes_nodeids=node.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=of_splits(nodes.column, int),
        nodes_values=of_splits(nodes.threshold, float),
        nodes_truenodeids=of_splits(nodes.left, int),
        nodes_falsenodeids=of_splits(nodes.right, int),
        target_treeids=tree[is_leaf].tolist(),
        target_nodeids=node[is_leaf].tolist(),
        target_ids=[0] * is_leaf.sum(),
        target_weights=nodes.value[is_leaf].astype(float).tolist(),
    )
    rows, sums = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None])
        for name in (ROWS, OUTPUT)
    )
    graph, opset = (
        helper.make_graph([ensemble], "trees", [rows], [sums]),
        helper.make_opsetid("ai.onnx.ml", 3),
    )
    return bytes(
        helper.make_model(
            graph, ir_version=9, opset_imports=[opset, helper.make_opsetid("", 20)]
        ).SerializeToString()
    )


def is_graph(model: bytes) -> bool:
    """Format 1 stored treelite's and CatBoost's own files, which start otherwise."""
    return model.startswith(b"\x08")


def open_graph(graph: bytes) -> Scorer:
    # A folder with no files, since trees have no weights outside their graph.
    session = open_session(graph, Path(os.devnull))

    def score(table: np.ndarray) -> np.ndarray:
        def call(part: slice) -> np.ndarray:
            return session.run(None, {ROWS: np.ascontiguousarray(table[part], np.float32)})[0][:, 0]

        parts = list(ragged.slices(len(table), ROWS_PER_CALL))
        return np.concatenate(
            [np.zeros(0, np.float32), *(threads().map if len(parts) > 1 else map)(call, parts)]
        )

    return score
