"""Task graphs for judging stream choice. Each lists, for every task, those that it follows."""

from __future__ import annotations

import random
from collections.abc import Hashable

Dag = list[list[int]]


class _Program:
    """Derives a graph from the tiles that tasks read and update."""

    def __init__(self) -> None:
        self.dag: Dag = []
        self._writers: dict[Hashable, int] = {}

    def update(self, tile: Hashable, *reads: Hashable) -> None:
        """Add a task. No tile is updated after another task has read it."""
        touched = (*reads, tile)
        self.dag.append([self._writers[each] for each in touched if each in self._writers])
        self._writers[tile] = len(self.dag) - 1


def cholesky(tiles: int = 10) -> Dag:
    program = _Program()
    for k in range(tiles):
        program.update((k, k))
        for i in range(k + 1, tiles):
            program.update((i, k), (k, k))
        for i in range(k + 1, tiles):
            program.update((i, i), (i, k))
            for j in range(k + 1, i):
                program.update((i, j), (i, k), (j, k))
    return program.dag


def wavefront(side: int = 14) -> Dag:
    program = _Program()
    for i in range(side):
        for j in range(side):
            program.update((i, j), (i - 1, j), (i, j - 1))
    return program.dag


def fork_join(rounds: int = 20, width: int = 8) -> Dag:
    dag: Dag = [[]]
    for _ in range(rounds):
        fork = len(dag) - 1
        dag += [[fork] for _ in range(width)]
        dag.append(list(range(fork + 1, len(dag))))
    return dag


def random_layers(rng: random.Random, layers: int = 20, width: int = 10) -> Dag:
    """Each task follows one to three of the layer before."""
    dag: Dag = [[] for _ in range(width)]
    for _ in range(layers - 1):
        previous = range(len(dag) - width, len(dag))
        dag += [sorted(rng.sample(previous, rng.randint(1, 3))) for _ in range(width)]
    return dag


def independent(count: int = 100) -> Dag:
    return [[] for _ in range(count)]


def reduction_tree(leaves: int = 64) -> Dag:
    return independent(leaves) + [[2 * pair, 2 * pair + 1] for pair in range(leaves - 1)]
