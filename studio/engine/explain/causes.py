"""The one task that let each task start."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studio.engine.kernel import kernel
from studio.model.arrays import NONE, Floats, Ints
from studio.model.result import Result
from studio.model.timeline import Timeline

ROUNDING = 1e-12
"""As a share of the makespan: times closer than this are the same moment."""
LONGEST_SLACK_US = 200.0
"""A trace's longer stalls are tasks of their own, so a longer wait within one step is for work that was cut away."""


@dataclass(frozen=True, eq=False)
class Causes:
    timeline: Timeline
    cause: Ints
    """By task, or `NONE`. Following it always leads to tasks earlier in the launch order."""
    is_cut: bool = False
    """The timeline is one step of a trace, so a cause may lie outside it."""

    @classmethod
    def of(cls, result: Result) -> "Causes":
        """A recording does not tell what a task waited for; there it is the prerequisite that was met last."""
        timeline, project = result.timeline, result.project
        is_cut = project.recording is not None and project.settings.step is not None
        if not project.is_as_recorded:
            return cls(timeline, timeline.waited_for, is_cut)
        tasks, after = timeline.tasks, timeline.tasks.successors
        cause, allowed = _met_last(
            timeline.order,
            timeline.start + tasks.duration,
            tasks.stream,
            after.starts,
            after.items,
            tasks.lag,
            len(timeline.lanes),
        )
        if is_cut:
            cause[timeline.start - allowed > LONGEST_SLACK_US] = NONE
        return cls(timeline, cause, is_cut)

    @cached_property
    def instant_us(self) -> float:
        return self.timeline.makespan * ROUNDING

    @cached_property
    def done(self) -> Floats:
        """When each task's own work ends. An arrival is drawn until its peers are there, but holds nothing up."""
        return self.timeline.start + self.timeline.tasks.duration

    @cached_property
    def lasting(self) -> Ints:
        """By task, the cause that `behind` finds."""
        timeline = self.timeline
        return _lasting_causes(timeline.order, self.cause, timeline.start, timeline.tasks.duration, self.instant_us)

    def behind(self, task: int) -> tuple[int, list[int]]:
        """The nearest cause that took any time before the task began, or `NONE`; and those passed over on the way."""
        start, duration = self.timeline.start, self.timeline.tasks.duration
        passed, cause = [], int(self.cause[task])
        while cause != NONE and (not duration[cause] or start[task] - start[cause] <= self.instant_us):
            passed.append(cause)
            cause = int(self.cause[cause])
        return cause, passed

    def chain(self, last: int) -> Ints:
        """All the causes of a task, the earliest first, and then the task."""
        return _chain(self.cause, last)

    def steps_back(self, task: int) -> Ints:
        """The task, its lasting cause, that one's, and so on."""
        return _chain(self.lasting, task)[::-1]


@kernel
def _met_last(
    order: Ints, done: Floats, stream: Ints, successor_starts: Ints, successors: Ints, lag: Floats, stream_count: int
) -> tuple[Ints, Floats]:
    cause, allowed = np.full(len(done), NONE), np.full(len(done), -np.inf)
    last_on = np.full(stream_count, NONE)
    for task in order:
        ahead = last_on[stream[task]]
        if ahead != NONE and done[ahead] > allowed[task]:
            cause[task], allowed[task] = ahead, done[ahead]
        last_on[stream[task]] = task
        for entry in range(successor_starts[task], successor_starts[task + 1]):
            successor = successors[entry]
            if done[task] + lag[entry] >= allowed[successor]:
                cause[successor], allowed[successor] = task, done[task] + lag[entry]
    return cause, allowed


@kernel
def _chain(cause: Ints, last: int) -> Ints:
    length, task = 0, last
    while task != NONE:
        length, task = length + 1, cause[task]
    chain, task = np.empty(length, np.int64), last
    for position in range(length - 1, -1, -1):
        chain[position], task = task, cause[task]
    return chain


@kernel
def _lasting_causes(order: Ints, cause: Ints, start: Floats, duration: Floats, instant: float) -> Ints:
    lasting = cause.copy()
    for task in order:
        ahead = cause[task]
        while ahead != NONE and (not duration[ahead] or start[task] - start[ahead] <= instant):
            ahead = lasting[ahead] if start[task] == start[ahead] else cause[ahead]
        lasting[task] = ahead
    return lasting
