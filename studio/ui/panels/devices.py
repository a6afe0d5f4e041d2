"""The Devices tab: the table, and the link under it."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QHBoxLayout, QLineEdit, QToolBar, QToolButton, QVBoxLayout, QWidget

from studio.formats.devices import positive
from studio.model.cluster import Cluster
from studio.model.units import BANDWIDTH, TIME
from studio.ui import theme
from studio.ui.document import Document
from studio.ui.fields import choice_box, select_choice, with_unit
from studio.ui.panels.device_table import DeviceTable
from studio.ui.panels.when_shown import WhenShown
from studio.ui.text import plain_label

_TRANSPORTS = {"peer": "device to device", "host": "through the host"}


class DevicesPanel(QWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.table, self._buttons = DeviceTable(document), QToolBar()
        self._buttons.setFont(theme.font(11))
        self.setFocusProxy(self.table)
        self.bandwidth, self.latency, self.transport = QLineEdit(), QLineEdit(), choice_box(_TRANSPORTS)
        self.transport.setMinimumContentsLength(14)
        link = QHBoxLayout()
        link.setContentsMargins(8, 0, 8, 4)
        link.setSpacing(8)
        for title, field in (("Link", self.bandwidth), ("Latency", self.latency)):
            field.setMaximumWidth(100)
            field.setAccessibleName(title)
            field.editingFinished.connect(self._change_link)
            link.addWidget(plain_label(title))
            link.addWidget(field)
        link.addWidget(self.transport)
        link.addStretch()
        link.addWidget(plain_label("Double-click a cell to edit it.", theme.now().muted))
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(2)
        column.addWidget(self._buttons)
        column.addWidget(self.table)
        column.addLayout(link)
        self.transport.activated.connect(self._change_transport)
        WhenShown(self, self._refresh, document.changed, document.failed)

    def offer(self, actions: list[QAction]) -> None:
        self._buttons.addActions(actions)
        for button in self._buttons.findChildren(QToolButton):
            button.setFont(self._buttons.font())

    def _refresh(self) -> None:
        if result := self._document.result:
            cluster = result.project.cluster
            self.bandwidth.setText(BANDWIDTH.exact(cluster.link.bandwidth))
            self.latency.setText(TIME.exact(cluster.link.latency))
            select_choice(self.transport, cluster.transport)

    def _edit(self, change: Callable[[Cluster], Cluster]) -> None:
        self._document.edit(
            "Change the link",
            lambda project: (
                project if (new := change(project.cluster)) == project.cluster else replace(project, cluster=new)
            ),
        )

    def _change_link(self) -> None:
        bandwidth, latency = self.bandwidth.text(), self.latency.text()

        def change(cluster: Cluster) -> Cluster:
            link = replace(
                cluster.link,
                bandwidth=positive(BANDWIDTH, with_unit(bandwidth, BANDWIDTH, cluster.link.bandwidth)),
                latency=TIME.parse(with_unit(latency or "0", TIME, cluster.link.latency)),
            )
            return replace(cluster, link=link)

        if self.bandwidth.isModified() or self.latency.isModified():
            self._edit(change)

    def _change_transport(self) -> None:
        transport = self.transport.currentData()
        self._edit(lambda cluster: replace(cluster, transport=transport))
