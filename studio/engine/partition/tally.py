"""Partition memory, kept exact while ops move between partitions."""

from collections import defaultdict

import numpy as np

from studio.engine.dataflow import dataflow
from studio.engine.footprint import footprints
from studio.engine.partition.filling import ledger
from studio.model.arrays import NONE, Ints
from studio.model.graph import Graph


class Tally:
    """A move costs as much as the op has tensors, however large the partitions are."""

    def __init__(self, graph: Graph, contexts: int, part_of: Ints, count: int) -> None:
        flow, book = dataflow(graph), ledger(graph, contexts)
        sizes = footprints(graph, part_of, count)
        self.part_of = part_of.copy()
        self.memory: list[int] = sizes.memory(contexts).tolist()
        self.output_bytes: list[int] = (sizes.outputs * contexts).tolist()
        self.charge: list[int] = book.charge.tolist()
        self._graph, self._flow = graph, flow
        self._wanted_by: list[int] = book.wanted_by.tolist()
        self._home: list[int] = np.where(flow.maker == NONE, NONE, part_of[flow.maker]).tolist()
        self._count = count
        keys, readers = np.unique(flow.reads.items * count + part_of[flow.reads.rows], return_counts=True)
        self._readers: dict[int, int] = defaultdict(int, zip(keys.tolist(), readers.tolist(), strict=True))

    def leaves(self, tensor: int) -> bool:
        return self._wanted_by[tensor] > self._readers[tensor * self._count + self._home[tensor]]

    def move(self, op: int, target: int) -> None:
        source = int(self.part_of[op])
        reads, made = self._flow.reads[op].tolist(), self._graph.outputs[op].tolist()
        self._count_in(reads + made, (source, target), -1)
        for tensor in reads:
            self._readers[tensor * self._count + source] -= 1
            self._readers[tensor * self._count + target] += 1
        for tensor in made:
            self._home[tensor] = target
        self.part_of[op] = target
        self._count_in(reads + made, (source, target), 1)

    def merged_memory(self, one: int, other: int, border: list[int]) -> int:
        """`border` holds every tensor that enters or leaves `one`."""
        memory = self.memory[one] + self.memory[other]
        for tensor in border:
            readers = sum(self._readers[tensor * self._count + part] for part in (one, other))
            together = self._wanted_by[tensor] > readers if self._home[tensor] in (one, other) else readers > 0
            memory += self.charge[tensor] * (together - self._holds(one, tensor) - self._holds(other, tensor))
        return memory

    def _holds(self, part: int, tensor: int) -> bool:
        return self.leaves(tensor) if self._home[tensor] == part else self._readers[tensor * self._count + part] > 0

    def _count_in(self, tensors: list[int], parts: tuple[int, int], sign: int) -> None:
        for tensor in tensors:
            for part in parts:
                if self._holds(part, tensor):
                    self.memory[part] += sign * self.charge[tensor]
                    self.output_bytes[part] += sign * self.charge[tensor] * (self._home[tensor] == part)
