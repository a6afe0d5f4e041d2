"""The tasks that one task needs, and those that need it. Ops that take no time have no bar, and are looked through."""

from dataclasses import dataclass

import numpy as np

from studio.engine.explain.causes import Causes
from studio.model.arrays import Flags, Ints, Ragged


@dataclass(frozen=True, eq=False)
class Neighbours:
    causes: Causes
    edges_into: Ragged
    """By task, positions in `Tasks.successors`."""
    joins: Flags
    """By edge: both ends start together, as the members of a collective do."""

    @classmethod
    def of(cls, causes: Causes) -> "Neighbours":
        tasks, after = causes.timeline.tasks, causes.timeline.tasks.successors
        joins = (tasks.lag < 0) & (tasks.lag + tasks.duration[after.rows] <= causes.instant_us)
        edges_into = Ragged.from_pairs(after.items, np.arange(len(after.items)), len(tasks))
        return cls(causes, edges_into, joins)

    def prerequisites(self, task: int) -> Ints:
        """The one that ends last comes first."""
        timeline, tasks = self.causes.timeline, self.causes.timeline.tasks
        seen, found, front = np.zeros(len(tasks), bool), [], np.array([task])
        while len(front):
            edges = self.edges_into.take(front).items
            sources = tasks.successors.rows[edges]
            lasts = (tasks.duration[sources] > 0) & ~self.joins[edges]
            found.append(sources[lasts])
            front = _unseen(sources[~lasts], seen)
        before = np.unique(np.concatenate(found))
        return before[np.argsort(-timeline.end[before], kind="stable")]

    def dependants(self, task: int) -> Ints:
        """The one that starts first comes first."""
        timeline, tasks = self.causes.timeline, self.causes.timeline.tasks
        after = tasks.successors
        seen, found = np.zeros(len(tasks), bool), [np.zeros(0, np.int64)]
        edges = np.arange(after.starts[task], after.starts[task + 1])
        edges = edges[~self.joins[edges]]
        while len(front := _unseen(after.items[edges], seen)):
            found.append(front[tasks.duration[front] > 0])
            counts = after.starts[front + 1] - after.starts[front]
            edges = np.arange(counts.sum()) + np.repeat(after.starts[front] - (counts.cumsum() - counts), counts)
            edges = edges[(tasks.duration[after.rows[edges]] == 0) | self.joins[edges]]
        later = np.sort(np.concatenate(found))
        return later[np.argsort(timeline.start[later], kind="stable")]

    def held_up(self, task: int) -> Ints:
        """The tasks whose reason for starting is this one, by a dependency or by its stream; the earliest first."""
        timeline = self.causes.timeline
        later = np.flatnonzero((self.causes.lasting == task) & (timeline.tasks.duration > 0))
        return later[np.argsort(timeline.start[later], kind="stable")]


def _unseen(tasks: Ints, seen: Flags) -> Ints:
    new = np.unique(tasks[~seen[tasks]])
    seen[new] = True
    return new
