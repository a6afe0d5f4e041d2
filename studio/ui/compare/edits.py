"""The undoable edits of the scenarios, with the questions that they need."""

from PySide6.QtWidgets import QLineEdit, QWidget

from studio.model.project import Project
from studio.model.scenario import MAX_NAME_LENGTH
from studio.ui.dialogs.form import FormDialog
from studio.ui.document import Document
from studio.workflow.comparison import scenarios


class NameDialog(FormDialog[str]):
    def __init__(self, parent: QWidget, title: str, project: Project, old: str | None = None) -> None:
        intro = "" if old else "It keeps the devices, plan, settings, recipe, dimensions and profile as they are now."
        super().__init__(parent, title, intro)
        self._project, self._old = project, old
        self.name = QLineEdit(old or scenarios.unused_name(project), maxLength=MAX_NAME_LENGTH)
        self.name.selectAll()
        self.form.addRow("&Name", self.name)

    def answer(self) -> str:
        text = self.name.text().strip()
        return text if text == self._old else scenarios.free_name(self._project, text)


def pin(document: Document) -> None:
    document.edit("Pin the baseline", scenarios.pinned)


def set_baseline(document: Document, name: str | None) -> None:
    label = "Unpin the baseline" if name is None else f"Compare with {name}"
    document.edit(label, lambda project: scenarios.with_baseline(project, name))


def add(document: Document, parent: QWidget) -> None:
    def named(name: str) -> None:
        document.edit(f"Keep {name}", lambda project: scenarios.added(project, name))

    if document.snapshot:
        NameDialog(parent, "Keep as a scenario", document.snapshot.project).ask(named)


def rename(document: Document, parent: QWidget, old: str) -> None:
    def named(name: str) -> None:
        document.edit(f"Rename {old}", lambda project: scenarios.renamed(project, old, name))

    if document.snapshot:
        NameDialog(parent, "Rename the scenario", document.snapshot.project, old).ask(named)


def update(document: Document, name: str) -> None:
    document.edit(f"Update {name}", lambda project: scenarios.stored(project, name))


def delete(document: Document, name: str) -> None:
    document.edit(f"Delete {name}", lambda project: scenarios.without(project, name))


def switch(document: Document, name: str) -> None:
    document.edit(f"Switch to {name}", lambda project: scenarios.switched(project, name))
