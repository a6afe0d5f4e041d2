"""The colour of each part of time. Where the timeline has bars of that kind, it is theirs."""

from PySide6.QtGui import QColor

from studio.engine.explain.parts import Part
from studio.ui import theme


def part_color(part: Part) -> QColor:
    now = theme.now()
    return {
        Part.COMPUTE: theme.partition_color(0, 0.45),
        Part.TRANSFER: now.transfer,
        Part.COLLECTIVE: now.collective,
        Part.PIPELINE: theme.partition_color(4),
        Part.PEER: theme.mixed(now.waiting, now.collective, 0.4),  # Or it would be as light as the host's.
        Part.HOST: now.host,
        Part.COPY: now.copy,
        Part.DELAY: now.delay,
        Part.LATENCY: now.muted,
        Part.EARLIER: now.all_to_all,
        Part.UNUSED: now.grid,
    }[part]
