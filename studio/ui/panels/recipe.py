"""The chunked ranges, fusions and moves by hand that the project holds. A click selects their ops."""

import numpy as np
from PySide6.QtWidgets import QTreeWidgetItem

from studio.model.arrays import ints
from studio.model.errors import counted, listing
from studio.model.recipe import Recipe
from studio.model.result import Result
from studio.ui.document import Document
from studio.ui.panels.listing import Listing
from studio.ui.reordering import move_text
from studio.ui.selection import Selection


class RecipeList(Listing):
    def __init__(self, document: Document) -> None:
        super().__init__("Recipe", ("Ops", "Change"), "Empty. Find Overlap, or drag a task along its stream.")
        self._document = document
        self._shown = Recipe()
        self._names: list[tuple[str, ...]] = []
        self.setHeaderHidden(True)
        self.setMinimumHeight(44)
        self.setSizePolicy(self.sizePolicy().horizontalPolicy(), self.sizePolicy().Policy.Ignored)
        self.itemClicked.connect(self._select)
        self.itemActivated.connect(self._select)

    def refresh(self) -> None:
        recipe = self._document.result.project.recipe if self._document.result else Recipe()
        if recipe == self._shown:
            return
        self.clear()
        self._shown, self._names = recipe, []
        for move in recipe.moves:
            self._add((move.op,), move_text(move), "by hand")
        for each in recipe.ranges:
            ends = " … ".join(dict.fromkeys(each.ops[:1] + each.ops[-1:]))
            self._add(each.ops, ends, f"{counted(len(each.ops), 'op')} in {each.chunks} chunks")
        for names in recipe.fusions:
            self._add(names, names[0], f"{len(names)} fused")

    def _add(self, names: tuple[str, ...], title: str, change: str) -> None:
        self._names.append(names)
        self.add_row((title, change), title if len(names) == 1 else listing(names, most=12))

    def _select(self, item: QTreeWidgetItem) -> None:
        if result := self._document.result:
            self._document.select(_selection_named(result, set(self._names[self.indexOfTopLevelItem(item)])))


def _selection_named(result: Result, names: set[str]) -> Selection:
    """The simulated ops that have these names, or were made of ops that had."""
    graph = result.graph
    ops = {graph.index[name] for name in names if name in graph.index}
    leaders = {name.rpartition(" +")[0] or name for name in names}  # A bucket is named after its first member.
    ops |= {
        op
        for op, told in graph.attributes.items()
        if told.get("chunk_of") in names or not leaders.isdisjoint(told.get("fused", ()))
    }
    if len(ops) == 1:
        return Selection.of_op(result, ops.pop())
    sources = np.unique(ints(source for op in ops for source in result.source_ops(op).tolist()))
    return Selection(sources, simulated=ints(ops))
