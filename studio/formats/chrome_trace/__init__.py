"""Timelines in Chrome's trace event format, which Perfetto opens."""

from studio.formats.chrome_trace.reading import read, sniff
from studio.formats.chrome_trace.writing import write
from studio.formats.ranks import RankReader

__all__ = ["READER", "write"]

READER = RankReader("an exported timeline", sniff, read)
