"""The command palette: any command, by a few letters of its name."""

from PySide6.QtCore import QEvent, QObject, QPoint, Qt, QTimer
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QApplication, QFrame, QLineEdit, QVBoxLayout, QWidget

from studio.ui import theme
from studio.ui.panels.listing import Listing
from studio.ui.shell.catalogue import Listed, matching

_WIDTH, _HEIGHT, _MOST_ROWS = 620, 380, 200
_LIST_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)


class Palette(QFrame):
    def __init__(self, window: QWidget, listed: list[Listed], noun: str = "command") -> None:
        super().__init__(window, Qt.WindowType.Popup)
        self._window, self._listed = window, listed
        self.shown: list[Listed] = []
        self.query = QLineEdit(placeholderText=f"Type the name of a {noun}")
        self.rows = Listing("Commands", ("Command", "Menu", "Keys"), f"No {noun} has those words.")
        self.rows.setHeaderHidden(True)
        self.rows.setFont(theme.font(13))
        self.rows.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        column = QVBoxLayout(self)
        column.setContentsMargins(6, 6, 6, 6)
        column.addWidget(self.query)
        column.addWidget(self.rows)
        self.setFrameShape(QFrame.Shape.StyledPanel)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.query.installEventFilter(self)
        self.query.textChanged.connect(self._narrow)
        self.query.returnPressed.connect(self._run)
        self.rows.itemClicked.connect(self._run)
        self._narrow("")
        self.resize(_WIDTH, _HEIGHT)
        self.move(window.mapToGlobal(QPoint((window.width() - _WIDTH) // 2, 28)))
        self.show()
        self.query.setFocus()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and event.key() in _LIST_KEYS:
            return QApplication.sendEvent(self.rows, event) or True
        return False

    def _narrow(self, query: str) -> None:
        self.shown = matching(self._listed, query)[:_MOST_ROWS]
        self.rows.clear()
        for each in self.shown:
            item = self.rows.add_row((each.title, each.menu, each.keys))
            item.setSizeHint(0, item.sizeHint(0) * 1.3)
            item.setForeground(1, theme.now().muted)
            item.setDisabled(not each.applies)
        if self.shown and self.shown[0].applies and (first := self.rows.topLevelItem(0)):
            self.rows.setCurrentItem(first)

    def _run(self) -> None:
        """Once the palette has gone, so that the command finds the focus where it was."""
        row = self.rows.currentIndex().row()
        if row >= 0 and self.shown[row].applies:
            QTimer.singleShot(0, self._window, self.shown[row].command.run)
            self.close()
