"""Colours and fonts."""

from functools import cache

from PySide6.QtGui import QColor, QFont, QPalette
from PySide6.QtWidgets import QApplication

PAPER = QColor("#ffffff")
PANEL = QColor("#f4f5f7")
STRIPE = QColor("#f7f8fa")
GRID = QColor("#e6e8ec")
BORDER = QColor("#c9ced6")
INK = QColor("#1c2128")
MUTED = QColor("#5d6673")
ACCENT = QColor("#0b5fd7")
GOOD = QColor("#17753a")
WARNING = QColor("#9a6200")
BAD = QColor("#c62828")
TRANSFER = QColor("#2b303a")
COLLECTIVE = QColor("#8a1550")
ALL_TO_ALL = QColor("#33358f")
WAITING = QColor("#dcaac6")
COPY = QColor("#2fb08a")
HOST = QColor("#aab2bd")
DELAY = QColor("#eec24a")
EXPOSED = QColor("#f0402f")
PINNED = QColor("#6d1fd0")

# Mid tones that differ in lightness as well as hue, after Okabe and Ito's and Tol's schemes. Communication is
# darker than any of them, so it stands apart from compute for colour-blind eyes and in grey print too.
_PARTITIONS = (
    "#4a98dc",
    "#eea320",
    "#2fb08a",
    "#d587b5",
    "#e5753a",
    "#7ccbf0",
    "#bdb63a",
    "#9a8ce0",
    "#b08a68",
    "#8fa3ad",
)


def mixed(color: QColor, other: QColor, share: float) -> QColor:
    """`color` with `share` of `other` in it."""
    ours, theirs = (color.red(), color.green(), color.blue()), (other.red(), other.green(), other.blue())
    return QColor(*(round(one + (two - one) * share) for one, two in zip(ours, theirs, strict=True)))


def translucent(color: QColor, opacity: float) -> QColor:
    return QColor(color.red(), color.green(), color.blue(), round(255 * opacity))


@cache
def partition_color(index: int, tint: float = 0.0) -> QColor:
    return mixed(QColor(_PARTITIONS[index % len(_PARTITIONS)]), PAPER, tint)


@cache
def font(pixels: int = 11, bold: bool = False) -> QFont:
    """Sized in pixels, so that screen, PNG, SVG and PDF share one layout."""
    sized = QFont(QApplication.font().family())
    sized.setPixelSize(pixels)
    sized.setBold(bold)
    return sized


def apply(application: QApplication) -> None:
    application.setStyle("Fusion")
    palette = QPalette(PANEL, PANEL)
    roles = QPalette.ColorRole
    for role, color in {
        roles.Base: PAPER,
        roles.AlternateBase: STRIPE,
        roles.Text: INK,
        roles.WindowText: INK,
        roles.ButtonText: INK,
        roles.Highlight: mixed(ACCENT, PAPER, 0.8),
        roles.HighlightedText: INK,
        roles.Accent: ACCENT,
        roles.Link: ACCENT,
        roles.PlaceholderText: MUTED,
        roles.ToolTipBase: PAPER,
        roles.ToolTipText: INK,
    }.items():
        palette.setColor(role, color)
    for role in (roles.Text, roles.WindowText, roles.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, role, mixed(MUTED, PANEL, 0.45))
    application.setPalette(palette)
