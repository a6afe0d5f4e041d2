"""Form rows that show fields of the project's settings, and make an undoable edit of each change."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtWidgets import QFormLayout, QLineEdit

from studio.model.errors import InputError
from studio.model.options import options_of
from studio.model.project import Project, Settings
from studio.ui.document import Document
from studio.ui.forms import Field, add_field
from studio.ui.text import sentence


def add_setting(form: QFormLayout, document: Document, name: str) -> Field:
    field = add_field(form, options_of(Settings)[name], getattr(Settings(), name))

    def edited(*_: object) -> None:
        if isinstance(field.widget, QLineEdit) and not field.widget.isModified():
            return  # It only lost the focus.
        try:
            change_setting(document, name, field.read())
        except InputError as error:
            document.failed.emit(sentence(str(error)))

    field.edited.connect(edited)
    return field


def add_settings(form: QFormLayout, document: Document, names: Iterable[str]) -> dict[str, Field]:
    return {name: add_setting(form, document, name) for name in names}


def show_settings(fields: dict[str, Field], document: Document) -> None:
    """While edits wait, the fields are ahead of the project, and are left alone."""
    if document.result and not document.has_waiting_edits:
        for name, field in fields.items():
            field.show(getattr(document.result.project.settings, name))


def change_setting(document: Document, name: str, value: Any) -> None:
    label = f"Change {options_of(Settings)[name].title.lower()}"
    document.edit(label, partial(_with_setting, name=name, value=value), supersedes=True)


def _with_setting(project: Project, name: str, value: Any) -> Project:
    settings = replace(project.settings, **{name: value})
    if name == "train" and not value:
        settings = replace(settings, data_parallel=1)  # Replicas would bring the training back.
    elif settings.data_parallel > 1:
        settings = replace(settings, train=True)
    return project if settings == project.settings else replace(project, settings=settings)
