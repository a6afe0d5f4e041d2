"""Something to paint, apart from the file that it goes into."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtCore import QSize
from PySide6.QtGui import QPainter


@dataclass(frozen=True)
class Picture:
    title: str
    size: QSize
    """In units of the layout, in which the usual text is 11 high."""
    paint: Callable[[QPainter], None]
