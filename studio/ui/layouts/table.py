"""The ranked table, with a bar of where each layout's time goes."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import QEvent, QModelIndex, QPersistentModelIndex, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QFocusEvent, QKeyEvent, QMouseEvent, QPainter
from PySide6.QtWidgets import QHeaderView, QStyledItemDelegate, QStyleOptionViewItem

from studio.engine.explain.critical_path import Part
from studio.engine.sim.breakdown import PART_TITLES, PARTS
from studio.model.units import SIZE, TIME
from studio.ui.core.chart.colors import GROUP_COLORS, bar_color
from studio.ui.explain import findings
from studio.ui.widgets import theme
from studio.ui.widgets.tables import Listing
from studio.ui.widgets.text import facts_html, sentence
from studio.workflow.layouts import report
from studio.workflow.layouts.answer import Row
from studio.workflow.layouts.options import LayoutOptions

BAR_TITLE, BAR_WIDTH = "Where the time goes", 136
_NUMBER_WIDTH = 30
_SHARES = Qt.ItemDataRole.UserRole
_TITLES = dict(zip(PARTS, PART_TITLES, strict=True))


def part_color(part: str) -> QColor:
    """As in the timeline and the inspector."""
    if part in GROUP_COLORS:
        return bar_color(GROUP_COLORS[part])
    if part == "recompute":
        return theme.now().host
    return findings.part_color(Part.PIPELINE if part == "bubble" else Part.COMPUTE)


def legend_of(rows: Sequence[Row]) -> str:
    """As rich text, for the parts that can be seen in some bar."""
    seen = {part for row in rows for part, time in row.parts_us.items() if time > row.makespan_us / BAR_WIDTH}
    names = {part: part.upper() if part in GROUP_COLORS else part for part in PARTS if part in seen}
    return "&nbsp; ".join(f'<font color="{part_color(part).name()}">■</font> {name}' for part, name in names.items())


def facts_of(row: Row, options: LayoutOptions) -> str:
    figures = report.figure_cells(row, options)
    if row.needed_bytes > row.peak_bytes:  # The headline shows the peak alone.
        figures["Memory"] += f": a peak of {SIZE.format(row.peak_bytes)}, and the runtime's reserve"
    (_, title), *cells = {**row.cells, **figures}.items()
    parts = ((sentence(_TITLES.get(part, part)), time) for part, time in row.parts_us.items() if time >= 0.5)
    times = [(name, f"{TIME.format(time)} ({time / row.makespan_us:.0%})") for name, time in parts]
    more = [("Layers per stage", row.layers), ("Runs in", report.frameworks_of(row))]
    return facts_html(title, [fact for fact in (*cells, *more, *times) if fact[1]])


class _Bar(QStyledItemDelegate):
    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        super().paint(painter, option, index)
        box = QRectF(option.rect).adjusted(8, 4, -4, -4)
        left = box.left()
        for part, share in index.data(_SHARES) or ():
            painter.fillRect(QRectF(left, box.top(), share * box.width(), box.height()), part_color(part))
            left += share * box.width()


class LayoutTable(Listing):
    pointed = Signal(object)
    """The row under the pointer, or that the keys have come to; or None."""
    chosen = Signal(object)

    def __init__(self) -> None:
        super().__init__("Layouts", [""], "")
        self.rows: Sequence[Row] = ()
        self._pointed: Row | None = None
        self._bar = _Bar(self)
        self.setMouseTracking(True)
        self.setHeaderHidden(True)
        self.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.setSelectionMode(Listing.SelectionMode.NoSelection)
        self.setStyleSheet("QTreeView::item { padding-right: 7px; } QTreeView::item:hover { background: #3080a0dc; }")
        self.itemClicked.connect(lambda item: self.chosen.emit(self.rows[self.indexOfTopLevelItem(item)]))

    def show_rows(
        self,
        rows: Sequence[Row],
        ranked: int,
        options: LayoutOptions,
        is_chosen: Callable[[Row], bool],
        when_empty: str,
    ) -> None:
        """Those after the first `ranked` have no number."""
        current, scrolled = self.currentIndex().row(), self.verticalScrollBar().value()
        self.clear()
        self.rows, self._when_empty = rows, when_empty
        self.setHeaderHidden(not rows)
        if not rows:
            return
        name, *worded = (title for title in rows[0].cells if any(row.cells[title] for row in rows))
        figures = [title for title in report.figure_cells(rows[0], options) if title != "Step"]
        titles = ["#", name, *figures, *[BAR_TITLE] * bool(rows[0].parts_us), *worded, "Runs in"]
        self._show_titles(titles, figures)
        longest = max(row.makespan_us for row in rows)
        for number, row in enumerate(rows, 1):
            cells = {"#": "✓" if is_chosen(row) else str(number) * (number <= ranked), **row.cells}
            cells |= report.figure_cells(row, options) | {"Runs in": report.frameworks_of(row)}
            item = self.add_row([cells.get(title, "") for title in titles])
            for column, title in enumerate(titles):
                item.setToolTip(column, facts_of(row, options))
                item.setFont(column, theme.font(11, bold=is_chosen(row)))
                if title not in figures:
                    item.setTextAlignment(column, Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
                if title == BAR_TITLE:
                    item.setData(column, _SHARES, [(part, time / longest) for part, time in row.parts_us.items()])
        self.setCurrentIndex(self.model().index(current, 0))
        self.verticalScrollBar().setValue(scrolled)

    def _show_titles(self, titles: list[str], figures: list[str]) -> None:
        self.setColumnCount(len(titles))
        self.setHeaderLabels(titles)
        self.header().setMinimumSectionSize(16)
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.header().setStretchLastSection(True)
        for column, title in enumerate(titles):
            self.setItemDelegateForColumn(column, self._bar if title == BAR_TITLE else self.itemDelegate())
            if width := {"#": _NUMBER_WIDTH, BAR_TITLE: BAR_WIDTH}.get(title):
                self.header().setSectionResizeMode(column, QHeaderView.ResizeMode.Fixed)
                self.header().resizeSection(column, width)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        self._point_at(self.indexAt(event.position().toPoint()).row())

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Leave:
            self._point_at(-1)
        return super().viewportEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.currentIndex().isValid():
            self.chosen.emit(self.rows[self.currentIndex().row()])
        elif event.key() == Qt.Key.Key_Escape:
            self._point_at(-1)
        else:
            super().keyPressEvent(event)
            if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_Home, Qt.Key.Key_End):
                self._point_at(self.currentIndex().row())

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        self._point_at(-1)

    def _point_at(self, position: int) -> None:
        row = self.rows[position] if position >= 0 else None
        if row is not self._pointed:
            self._pointed = row
            self.pointed.emit(row)
