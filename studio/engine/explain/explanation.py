"""All that can be explained about one result, each piece worked out when it is first asked for."""

from functools import cached_property

from studio.engine.explain.causes import Causes
from studio.engine.explain.idle import Idle, idle_times
from studio.engine.explain.neighbours import Neighbours
from studio.engine.explain.path import CriticalPath
from studio.model.result import Result


class Explanation:
    def __init__(self, result: Result) -> None:
        self.result = result

    @cached_property
    def causes(self) -> Causes:
        return Causes.of(self.result)

    @cached_property
    def path(self) -> CriticalPath:
        return CriticalPath.of(self.causes)

    @cached_property
    def idle(self) -> list[Idle]:
        return idle_times(self.result, self.causes)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours.of(self.causes)
