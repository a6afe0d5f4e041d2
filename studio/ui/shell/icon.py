"""The application's icon."""

from functools import cache

from PySide6.QtGui import QIcon

from studio.formats.resources import RESOURCES


@cache
def icon() -> QIcon:
    return QIcon(str(RESOURCES / "icon.svg"))
