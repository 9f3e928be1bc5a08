"""Pairs of codes as single integers, which sort and search quickly."""

import numpy as np


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One sortable integer for each pair of codes."""
    return (first.astype(np.int64) << 32) + second


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> 32, (keys & 0xFFFFFFFF).astype(np.int32)
