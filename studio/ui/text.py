"""Showing names from files as text: never as markup, and never over the edge."""

from collections.abc import Iterable
from functools import cache, lru_cache
from html import escape

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QPainter
from PySide6.QtWidgets import QLabel

from studio.ui import theme

Facts = Iterable[tuple[str, str]]


@cache
def _metrics(pixels: int, bold: bool) -> QFontMetricsF:
    return QFontMetricsF(theme.font(pixels, bold))


@lru_cache(maxsize=8192)
def width_of(text: str, pixels: int = 11, bold: bool = False) -> float:
    return _metrics(pixels, bold).horizontalAdvance(text)


@lru_cache(maxsize=8192)
def _shortened(text: str, room: int, pixels: int, bold: bool) -> str:
    """Cut in the middle, since op paths often differ only at the end. A stub that says nothing is dropped."""
    short = _metrics(pixels, bold).elidedText(text, Qt.TextElideMode.ElideMiddle, room)
    return short if short == text or len(short) > 4 else ""


def first_to_fit(choices: Iterable[str], room: float, pixels: int = 11) -> str | None:
    return next((text for text in choices if width_of(text, pixels) <= room), None)


@lru_cache(maxsize=8192)
def tails(path: str) -> tuple[str, ...]:
    """`encoder.stages.2`, `stages.2`, `2`."""
    parts = path.split(".")
    return tuple(".".join(parts[start:]) for start in range(len(parts)) if parts[start] or not start)


def draw_text(
    painter: QPainter, box: QRectF, text: str, color: QColor, align: float = 0.0, pixels: int = 11, bold: bool = False
) -> None:
    """One line, centred in height. `align` runs from 0 at the left to 1 at the right."""
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() else " " for letter in text)
    if width_of(text, pixels, bold) > box.width():
        text = _shortened(text, int(box.width()), pixels, bold)
    if text:
        painter.setFont(theme.font(pixels, bold))
        painter.setPen(color)
        left = box.left() + (box.width() - width_of(text, pixels, bold)) * align
        painter.drawText(QPointF(round(left), round(box.center().y() + pixels * 0.36)), text)


def sentence(note: str) -> str:
    """With a capital, unless it begins with a name."""
    first = note.partition(" ")[0]
    return note[:1].upper() + note[1:] if first.isalpha() else note


def facts_html(title: str, facts: Facts) -> str:
    rows = "".join(
        f'<tr><td style="color:{theme.now().muted.name()};padding-right:8px;white-space:pre">{escape(name)}</td>'
        f"<td>{escape(value).replace(chr(10), '<br>')}</td></tr>"
        for name, value in facts
    )
    return f"<qt><b>{escape(title)}</b><table>{rows}</table></qt>"


def tooltip(text: str) -> str:
    return f"<qt>{escape(text)}</qt>"


def menu_text(text: str) -> str:
    return text.replace("&", "&&")


def plain_label(text: str = "", color: QColor | None = None, wrap: bool = False) -> QLabel:
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(wrap)
    if color:
        set_color(label, color)
    return label


def set_color(label: QLabel, color: QColor) -> None:
    palette = label.palette()
    palette.setColor(label.foregroundRole(), color)
    label.setPalette(palette)
