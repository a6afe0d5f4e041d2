"""The label beside the pointer, which tells in full what the drop would do."""

from collections.abc import Iterator
from html import escape

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QLabel, QWidget

from studio.model.result import Result
from studio.model.units import SIZE, TIME
from studio.ui import theme
from studio.ui.drag.forecast import Forecast
from studio.ui.figures import change_between
from studio.workflow.comparison.figures import figures_of

WIDTH = 380


class Hint(QLabel):
    def __init__(self, window: QWidget) -> None:
        super().__init__(window, textFormat=Qt.TextFormat.RichText, wordWrap=True)
        self._window = window
        self.hide()
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)

    def tell(self, title: str, before: Result, found: Forecast | None, advice: list[str]) -> None:
        colors = theme.now()
        lines = [f"<b>{escape(title)}</b>", *(_lines(before, found) if found else ())]
        text = "<br>".join([*lines, *(_colored(each, colors.muted) for each in advice)])
        look = f"background: {colors.paper.name()}; border: 1px solid {colors.accent.name()}; padding: 6px"
        if look != self.styleSheet():
            self.setStyleSheet(look)
        if text != self.text():
            self.setText(text)
            self.setWordWrap(False)
            width = min(self.sizeHint().width(), WIDTH)
            self.setWordWrap(True)
            self.resize(width, self.heightForWidth(width))

    def follow(self, pointer: QPoint, above: QWidget | None = None) -> None:
        """Beside the pointer, or, if there is room, `above` a view that must stay in sight."""
        at, size, room = self._window.mapFromGlobal(pointer), self.size(), self._window.size()
        x, y = at.x() + 18, at.y() + 18
        if above and (top := self._window.mapFromGlobal(above.mapToGlobal(QPoint())).y()) > size.height() + 4:
            y = top - size.height() - 4
        self.move(
            max(x if x + size.width() <= room.width() else at.x() - 12 - size.width(), 0),
            max(y if y + size.height() <= room.height() else at.y() - 12 - size.height(), 0),
        )
        if self.isHidden():
            self.show()
            self.raise_()


def _lines(before: Result, found: Forecast) -> Iterator[str]:
    yield from map(escape, found.remarks)
    if found.after is None:
        return
    after, verdict = found.after.result, found.verdict
    if not after.is_training and after.project.settings.microbatches > 1:  # The figure on the badges.
        change = change_between(before.timeline.makespan, after.timeline.makespan)
        yield f"Makespan: {TIME.format(after.timeline.makespan)} {_colored(*change)}"
    for figure in figures_of(after)[:2]:
        change = change_between(figure.value(before), figure.value(after), figure.more_is_better)
        yield f"{figure.title}: {figure.text(after)} {_colored(*change)}"
    if verdict.device:
        memory = f"{SIZE.format(verdict.memory_bytes)} of {SIZE.format(verdict.capacity_bytes)}"
        color = theme.now().warning if verdict.memory_bytes > verdict.capacity_bytes else theme.now().ink
        title = "Peak memory" if after.is_training else "Memory"
        yield f"{title} on {escape(verdict.device)}: {_colored(memory, color)}"
    for problem in after.problems[:1]:
        yield _colored(problem.message, theme.now().bad)


def _colored(text: str, color: QColor) -> str:
    return f'<span style="color:{color.name()}">{escape(text)}</span>'
