"""The one look of all tables."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHeaderView, QStyleOptionHeader, QTableView, QWidget

from studio.ui import theme

ROW_HEIGHT = 18
_COLUMN_GAP = 10
_Align, _Role = Qt.AlignmentFlag, Qt.ItemDataRole


class Header(QHeaderView):
    """Each title is aligned like the cells below it. The mark of sorting is text, as the style's own covers titles."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(Qt.Orientation.Horizontal, parent)
        self.setFont(theme.font(11))
        self.setDefaultAlignment(_Align.AlignLeft | _Align.AlignVCenter)

    def initStyleOptionForIndex(self, option: QStyleOptionHeader, section: int) -> None:
        super().initStyleOptionForIndex(option, section)
        if alignment := self.model().index(0, section).data(_Role.TextAlignmentRole):
            option.textAlignment = _Align(alignment)
        if self.isSortIndicatorShown() and section == self.sortIndicatorSection():
            option.sortIndicator = QStyleOptionHeader.SortIndicator.None_
            option.text += " ▾" if self.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder else " ▴"


def style_table(table: QTableView, name: str, row_height: int = ROW_HEIGHT) -> None:
    table.setAccessibleName(name)
    table.setHorizontalHeader(Header(table))
    table.horizontalHeader().setSectionsClickable(True)
    table.horizontalHeader().setResizeContentsPrecision(20)
    table.setFont(theme.font(11))
    table.setFrameShape(QFrame.Shape.NoFrame)
    table.setShowGrid(False)
    table.setWordWrap(False)
    table.setAlternatingRowColors(True)
    table.setTabKeyNavigation(False)
    table.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
    rows = table.verticalHeader()
    rows.hide()
    rows.setMinimumSectionSize(row_height)
    rows.setDefaultSectionSize(row_height)
    rows.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)


def fit_columns(table: QTableView) -> None:
    """With no grid, it takes a gap to part them."""
    header = table.horizontalHeader()
    for column in range(header.count()):
        header.resizeSection(column, max(table.sizeHintForColumn(column) + _COLUMN_GAP, header.sectionSizeHint(column)))
