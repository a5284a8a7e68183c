"""Approximate nearest-neighbour search with a forest of random projection trees."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

IndexArray = NDArray[np.intp]

_TREE_COUNT = 8
_MAX_LEAF_SIZE = 48


class _ProjectionTree(NamedTuple):
    directions: NDArray[Any]
    """[depth, dimensions]: the direction along which each level divides its nodes."""
    thresholds: list[NDArray[Any]]
    """For each level, the median projection in each of its nodes."""
    leaves: IndexArray
    """[2 ** depth, leaf size]: indices of vectors."""


class NeighbourSearch:
    """An index of [n, dimensions] `vectors`, with O(log n) time a query. It is exact for a few hundred vectors.

    Every node is divided at its median, so dense clusters, such as one camera's frames, do not enlarge the leaves.
    """

    def __init__(self, vectors: NDArray[Any]) -> None:
        self._vectors = vectors
        self._squared_norms = np.einsum("ij,ij->i", vectors, vectors)
        rng = np.random.default_rng(0)
        if len(vectors) <= _TREE_COUNT * _MAX_LEAF_SIZE:
            self._trees = [_build_tree(vectors, 0, rng)]
        else:
            depth = int(np.ceil(np.log2(len(vectors) / _MAX_LEAF_SIZE)))
            self._trees = [_build_tree(vectors, depth, rng) for _ in range(_TREE_COUNT)]

    def find_nearest(self, queries: NDArray[Any], count: int) -> tuple[IndexArray, IndexArray]:
        """Return parallel arrays of indices into `queries` and into the vectors, with up to `count` pairs a query."""
        candidates = np.hstack([_find_leaves(tree, queries) for tree in self._trees])
        candidates.sort(axis=1)
        products = (self._vectors.take(candidates, axis=0) @ queries[:, :, None])[:, :, 0]
        distances = self._squared_norms[candidates] - 2 * products  # Squared, less the query's constant norm.
        is_repeated = candidates[:, 1:] == candidates[:, :-1]
        distances[:, 1:][is_repeated] = np.inf
        count = min(count, candidates.shape[1])
        columns = distances.argpartition(count - 1, axis=1)[:, :count]
        rows, ranks = np.isfinite(np.take_along_axis(distances, columns, axis=1)).nonzero()
        return rows, candidates[rows, columns[rows, ranks]]


def _build_tree(vectors: NDArray[Any], depth: int, rng: np.random.Generator) -> _ProjectionTree:
    """Halve `vectors` `depth` times, each time at the median of their projections onto a random direction."""
    directions = rng.standard_normal((depth, vectors.shape[1]), np.float32)
    leaf_size = math.ceil(len(vectors) / 2**depth)
    # A few vectors are repeated, so that all nodes of a level have the same size.
    nodes = np.resize(np.arange(len(vectors)), (1, leaf_size * 2**depth))
    thresholds = []
    for direction in directions:
        projections = vectors @ direction
        nodes = np.take_along_axis(nodes, projections[nodes].argsort(axis=1), axis=1)
        middle = nodes.shape[1] // 2
        thresholds.append(projections[nodes[:, middle - 1 : middle + 1]].mean(axis=1))
        nodes = nodes.reshape(-1, middle)
    return _ProjectionTree(directions, thresholds, nodes)


def _find_leaves(tree: _ProjectionTree, queries: NDArray[Any]) -> IndexArray:
    """Return [queries, leaf size]: the indices of the vectors in the leaf of `tree` that each of `queries` reaches."""
    node_indices = np.zeros(len(queries), np.intp)
    for projections, thresholds in zip(tree.directions @ queries.T, tree.thresholds, strict=True):
        node_indices = 2 * node_indices + (projections > thresholds[node_indices])
    return tree.leaves[node_indices]
