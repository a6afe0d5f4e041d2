"""The export dialog. Its preview is the image itself, painted on a worker."""

from collections.abc import Callable

from PySide6.QtCore import QRectF, QSize, QSizeF, Qt, Signal
from PySide6.QtGui import QIcon, QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QGridLayout, QSizePolicy, QWidget

from studio.model.errors import InputError
from studio.ui import theme
from studio.ui.images.encoding import raster_size, rendered
from studio.ui.images.form import Choices, ImageForm
from studio.ui.images.page import Page
from studio.ui.text import plain_label, sentence, set_color
from studio.ui.worker import Worker

_PREVIEW_SIDE = 1800
_MOST_ENLARGEMENT = 2.0


class Preview(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.image: QImage | None = None
        self._largest = QSizeF()
        self.setMinimumSize(420, 300)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setAccessibleName("Preview")

    def show_image(self, image: QImage | None, inches: QSizeF) -> None:
        self.image, self._largest = image, inches * self.logicalDpiX() * _MOST_ENLARGEMENT
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.now().border)
            if self.image:
                room, keep = (
                    (QSizeF(self.size()) - QSizeF(20, 20)).boundedTo(self._largest),
                    Qt.AspectRatioMode.KeepAspectRatio,
                )
                size = (room * self.devicePixelRatioF()).toSize()
                scaled = self.image.scaled(size, keep, Qt.TransformationMode.SmoothTransformation)
                scaled.setDevicePixelRatio(self.devicePixelRatioF())
                box = QRectF(self.rect().center(), scaled.deviceIndependentSize())
                box.moveCenter(QRectF(self.rect()).center())
                painter.drawImage(box.topLeft().toPoint(), scaled)


class ImageDialog(QDialog):
    save_wanted = Signal(object)
    copy_wanted = Signal(object)
    previewed = Signal(object)
    """All three carry the `Choices`."""

    def __init__(self, parent: QWidget, form: ImageForm, make: Callable[[Choices], Page], worker: Worker) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export an image")
        self.form, self.preview, self.status = form, Preview(), plain_label(wrap=True)
        self._make, self._worker = make, worker
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        buttons.button(QDialogButtonBox.StandardButton.Cancel).setIcon(QIcon())
        self.save = buttons.addButton("&Save…", QDialogButtonBox.ButtonRole.ActionRole)
        self.copy = buttons.addButton("&Copy", QDialogButtonBox.ButtonRole.ActionRole)
        form.setFixedWidth(250)
        self.status.setMinimumHeight(2 * self.status.fontMetrics().lineSpacing())
        grid = QGridLayout(self)
        grid.addWidget(form, 0, 0, 2, 1)
        grid.addWidget(self.preview, 0, 1, 1, 2)
        grid.addWidget(self.status, 1, 1)
        grid.addWidget(buttons, 1, 2)
        self.save.setDefault(True)  # Only now are the buttons the dialog's.
        grid.setColumnStretch(1, 1)
        grid.setRowStretch(0, 1)
        self.resize(min(parent.width() - 80, 1200), min(parent.height() - 80, 620))
        buttons.rejected.connect(self.reject)
        self.save.clicked.connect(lambda: self._finish(self.save_wanted.emit))
        self.copy.clicked.connect(lambda: self._finish(self.copy_wanted.emit))
        self.finished.connect(worker.drop_pending)
        form.edited.connect(self._refresh)
        self._refresh()

    def _finish(self, tell: Callable[[Choices], object]) -> None:
        try:
            choices = self.form.choices()
        except InputError as error:
            self._refuse(str(error))
            return
        self.accept()
        tell(choices)

    def _refresh(self) -> None:
        self._worker.drop_pending()
        try:
            choices, make = self.form.choices(), self._make
        except InputError as error:
            self._refuse(str(error))
            return

        def work() -> tuple[Page, QImage]:
            page = make(choices)
            side = _PREVIEW_SIDE / max(page.pixels.width(), page.pixels.height())
            return page, rendered(page, (page.pixels * min(side, 1.0)).expandedTo(QSize(1, 1)))

        def done(answer: tuple[Page, QImage]) -> None:
            self._show(*answer)
            self.previewed.emit(choices)

        self._tell("Drawing…")
        self._worker.submit(work, done, self._refuse)

    def _show(self, page: Page, image: QImage) -> None:
        self.preview.show_image(image, page.inches)
        width, height, doubts = page.inches.width(), page.inches.height(), page.doubts
        facts = [f"{width:.2f} × {height:.2f} in", f"{width * 25.4:.0f} × {height * 25.4:.0f} mm"]
        try:
            pixels = raster_size(page)
            facts.append(f"{pixels.width():,} × {pixels.height():,} px")
        except InputError as error:
            doubts.append(str(error))
        self._tell(" ".join([f"{' · '.join(facts)} · text {page.points:.1f} pt.", *map(sentence, doubts)]))
        set_color(self.status, theme.now().warning if doubts else theme.now().muted)

    def _tell(self, message: str) -> None:
        self.status.setText(message)
        set_color(self.status, theme.now().muted)
        for button in (self.save, self.copy):
            button.setEnabled(True)

    def _refuse(self, message: str) -> None:
        self.preview.show_image(None, QSizeF())
        self.status.setText(sentence(message))
        set_color(self.status, theme.now().bad)
        for button in (self.save, self.copy):
            button.setEnabled(False)
