"""Devices, their partitions, and those down to single ops."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
from PySide6.QtCore import QItemSelection, QItemSelectionModel, QPoint, QRect, QSize, Qt
from PySide6.QtGui import QContextMenuEvent, QIcon, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap
from PySide6.QtWidgets import QApplication, QFrame, QHeaderView, QTreeWidget, QTreeWidgetItem

from studio.engine.edit.moves import OntoDevice, OntoNothing, OntoPartition, Target
from studio.engine.outline import Branch, children
from studio.model.arrays import NONE, Flags, ints
from studio.model.errors import counted
from studio.model.result import Result
from studio.model.units import TIME
from studio.ui import theme
from studio.ui.document import Document
from studio.ui.drag import Dragging, edge_push
from studio.ui.panels.when_shown import WhenShown
from studio.ui.selection import Selection, all_marked
from studio.ui.text import tooltip, width_of

Key = tuple[str, ...]
DEVICES_OPEN_BY_DEFAULT = 16
ROW_HEIGHT = 20
_REPLICA = "It does the same work as a device that is simulated, and is not simulated itself."


@cache
def swatch(color: int) -> QIcon:
    square = QPixmap(11, 11)
    square.fill(theme.partition_color(color))
    return QIcon(square)


@cache
def _pin(color: int | None) -> QIcon:
    """On a partition's colour, or on nothing."""
    picture = QPixmap(24, 24)
    picture.fill(Qt.GlobalColor.transparent if color is None else theme.partition_color(color, 0.3))
    with QPainter(picture) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(theme.now().pinned, 3))
        painter.setBrush(theme.now().pinned)
        painter.drawLine(4, 20, 14, 10)
        painter.drawEllipse(QPoint(15, 9), 4, 4)
    picture.setDevicePixelRatio(2)
    return QIcon(picture)


class Node(QTreeWidgetItem):
    def __init__(self, key: Key, selection: Selection, time_us: float, target: Target, branch: Branch | None) -> None:
        super().__init__([key[-1], TIME.format(time_us)])
        self.key, self.selection, self.target, self.branch = key, selection, target, branch
        self.setToolTip(0, tooltip(key[-1]))
        self.setTextAlignment(1, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.setForeground(1, theme.now().muted)
        self.setSizeHint(0, QSize(0, ROW_HEIGHT))
        if branch and not branch.is_op and len(branch.ops):
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)

    def show_pins(self, pinned: Flags, color: int | None = None) -> None:
        if count := int(pinned[self.selection.ops].sum()):
            self.setIcon(0, _pin(color))
            self.setToolTip(0, tooltip(f"{self.key[-1]}: {counted(count, 'op')} pinned"))


def _nodes_under(item: QTreeWidgetItem) -> list[Node]:
    return [child for row in range(item.childCount()) if isinstance(child := item.child(row), Node)]


class PlanTree(QTreeWidget):
    def __init__(self, document: Document, dragging: Dragging) -> None:
        super().__init__()
        self._document, self._dragging = document, dragging
        self._opened: dict[Key, bool] = {}
        self._target: Target | None = None
        self._pressed_at: QPoint | None = None
        self._syncing = False
        self._built_for: Result | None = None
        self.setAccessibleName("Devices and partitions")
        self.setColumnCount(2)
        self.setHeaderHidden(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setIndentation(13)
        self.setUniformRowHeights(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        self.setDragEnabled(True)  # Makes a press inside the selection keep it; the drag itself is ours.
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.header().resizeSection(1, self.fontMetrics().horizontalAdvance("0.000 ms") + 6)
        self.itemExpanded.connect(self._expanded)
        self.itemCollapsed.connect(self._collapsed)
        self.itemSelectionChanged.connect(self._publish_selection)
        dragging.sites.append(self)
        document.opened.connect(self._opened.clear)
        WhenShown(self, self._refresh, document.selection_changed)  # It follows every change too.
        theme.applied.changed.connect(self._recolor)

    def nodes(self) -> Iterator[Node]:
        """Those that are not folded away, from the top."""
        waiting = _nodes_under(self.invisibleRootItem())[::-1]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += _nodes_under(node)[::-1] if node.isExpanded() else []

    def target_at(self, point: QPoint) -> Target | None:
        node = self.itemAt(point)
        return node.target if isinstance(node, Node) else OntoNothing()

    def drop_targets(self) -> list[tuple[Target, QRect]]:
        """A badge takes the place of the row's time, and of what room the name leaves."""
        targets, node, width = [], self.itemAt(0, 0), self.viewport().width()
        while isinstance(node, Node) and (box := self.visualRect(self.indexFromItem(node))).top() < self.height():
            if node.selection.device != NONE or node.selection.partition != NONE:
                name = width_of(node.text(0), self.fontInfo().pixelSize(), node.font(0).bold())
                left = min(box.left() + int(name) + (8 if node.icon(0).isNull() else 24), width // 2)
                targets.append((node.target, QRect(left, box.top(), width - left, box.height())))
            node = self.itemBelow(node)
        return targets

    def scroll_towards(self, point: QPoint) -> None:
        bar = self.verticalScrollBar()
        bar.setValue(bar.value() + edge_push(point, self.viewport().rect()).y())

    def show_target(self, target: Target | None, dragging: bool) -> None:
        target = OntoPartition(target.partition) if isinstance(target, OntoPartition) else target
        if target != self._target:
            self._target = target
            self.viewport().update()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if self._target and (node := next((node for node in self.nodes() if node.target == self._target), None)):
            with QPainter(self.viewport()) as painter:
                box = self.visualItemRect(node)
                painter.setPen(QPen(theme.now().accent, 2))
                painter.drawRect(1, box.top(), self.viewport().width() - 2, box.height())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        node = self.itemAt(event.position().toPoint())
        grabs = event.button() == Qt.MouseButton.LeftButton and node is not None and node.isSelected()
        self._pressed_at = event.position().toPoint() if grabs else None

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not event.buttons() & Qt.MouseButton.LeftButton:
            super().mouseMoveEvent(event)
        elif self._pressed_at is not None and (
            (event.position().toPoint() - self._pressed_at).manhattanLength() >= QApplication.startDragDistance()
        ):
            self._pressed_at = None
            self._dragging.begin(event)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        event.ignore()  # The window has the menu.

    def _refresh(self) -> None:
        if self._document.planned is not self._built_for:
            self._rebuild()
        self._show_selection()

    def _recolor(self) -> None:
        _pin.cache_clear()
        self._rebuild()
        self._show_selection()

    def _rebuild(self) -> None:
        result, scrolled = self._document.planned, self.verticalScrollBar().value()
        self._syncing, self._built_for = True, result
        self.clear()
        if result is None:
            self._syncing = False
            return
        held: list[list[int]] = [[] for _ in result.devices]
        for position, figures in enumerate(result.placement.partitions):
            for device in figures.devices:
                held[device].append(position)
        for device, positions in enumerate(held):
            node = self._device_node(result, device, positions)
            self.addTopLevelItem(node)
            node.setExpanded(self._opened.get(node.key, len(result.devices) <= DEVICES_OPEN_BY_DEFAULT))
            self._restore(node)
        self._syncing = False
        self.executeDelayedItemsLayout()
        self.verticalScrollBar().setValue(scrolled)

    def _device_node(self, result: Result, device: int, positions: list[int]) -> Node:
        key = (result.project.cluster.devices[device].name,)
        ops = np.sort(result.members.take(ints(positions)).items, kind="stable")
        node = Node(key, Selection(ops, device=device), result.devices[device].load_us, OntoDevice(device), None)
        font = node.font(0)
        font.setBold(True)
        node.setFont(0, font)
        if not positions:
            is_replica = self._is_replica(device)
            node.setText(1, "replica" if is_replica else "idle")
            node.setToolTip(1, tooltip(_REPLICA if is_replica else "It holds no partition."))
        for position in positions:
            partition, chosen = result.project.plan.partitions[position], Selection.of_partition(result, position)
            time_us = result.source_time_us[chosen.ops].sum()
            child = Node((*key, partition.name), chosen, time_us, OntoPartition(position), Branch("", chosen.ops))
            child.setIcon(0, swatch(partition.color))
            child.show_pins(result.project.plan.pinned, partition.color)
            node.addChild(child)
        return node

    def _is_replica(self, device: int) -> bool:
        """Whether a device without a partition is needed for the ranks that the simulated one stands for."""
        snapshot = self._document.snapshot
        if snapshot is None:
            return False
        busy = {each for figures in snapshot.result.placement.partitions for each in figures.devices}
        needed = snapshot.chart.ranks or snapshot.project.settings.data_parallel * len(busy)
        return device - sum(each < device for each in busy) < needed - len(busy)

    def _restore(self, parent: Node) -> None:
        for node in _nodes_under(parent):
            if self._opened.get(node.key):
                node.setExpanded(True)

    def _expanded(self, node: Node) -> None:
        result = self._document.result
        self._opened[node.key] = True
        if result and node.branch and not node.childCount():
            for branch in children(result.project.graph, node.branch):
                time_us = result.source_time_us[branch.ops].sum()
                child = Node((*node.key, branch.label), Selection(branch.ops), time_us, node.target, branch)
                child.show_pins(result.project.plan.pinned)
                node.addChild(child)
            self._restore(node)

    def _collapsed(self, node: Node) -> None:
        self._opened[node.key] = False

    def _publish_selection(self) -> None:
        if self._syncing:
            return
        chosen = [node.selection for node in self.selectedItems() if isinstance(node, Node)]
        together = Selection(np.unique(np.concatenate([each.ops for each in chosen]))) if chosen else Selection()
        self._syncing = True
        self._document.select(chosen[0] if len(chosen) == 1 else together)
        self._syncing = False

    def _show_selection(self) -> None:
        """The topmost rows that the selection covers."""
        if self._syncing or self._document.result is None:
            return
        selection = self._document.selection
        covered = partial(all_marked, self._document.result.project.graph, marks=self._document.marks)
        rows, model = QItemSelection(), self.model()
        waiting = [(self.invisibleRootItem(), self.rootIndex())]
        while waiting:
            parent, above = waiting.pop()
            nodes = _nodes_under(parent)
            chosen = [
                (own.device, own.partition) == (selection.device, selection.partition)
                if (own := node.selection).device != NONE or (own.partition != NONE and not len(own.ops))
                else covered(own.ops)
                for node in nodes
            ]
            # Neighbours go in as one range, since Qt compares every range with every other.
            for first, beyond in np.flatnonzero(np.diff([False, *chosen, False])).reshape(-1, 2).tolist():
                rows.select(model.index(first, 0, above), model.index(beyond - 1, 1, above))
            waiting += [
                (node, model.index(row, 0, above))
                for row, node in enumerate(nodes)
                if not chosen[row] and node.isExpanded()
            ]
        self._syncing = True
        self.selectionModel().select(rows, QItemSelectionModel.SelectionFlag.ClearAndSelect)
        if not rows.isEmpty():
            self.selectionModel().setCurrentIndex(rows.first().topLeft(), QItemSelectionModel.SelectionFlag.NoUpdate)
        self._syncing = False
