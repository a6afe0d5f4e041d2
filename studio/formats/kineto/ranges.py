"""Finding the host range that holds a moment."""

from bisect import bisect_right

from studio.formats.kineto.records import Range, Thread


class Ranges:
    """Of ranges in order of start, which do not nest within a thread."""

    def __init__(self, ranges: list[Range]) -> None:
        self._by_thread: dict[Thread, list[Range]] = {}
        for each in ranges:
            self._by_thread.setdefault(each.thread, []).append(each)

    def around(self, time: float, thread: Thread) -> Range | None:
        ranges = self._by_thread.get(thread, [])
        position = bisect_right(ranges, time, key=lambda each: each.start)
        return ranges[position - 1] if position and time <= ranges[position - 1].end else None
