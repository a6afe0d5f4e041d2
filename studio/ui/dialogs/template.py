"""A new model from a template."""

from PySide6.QtWidgets import QWidget

from studio.model.options import options_of
from studio.ui import theme
from studio.ui.dialogs.form import FormDialog
from studio.ui.fields import choice_box
from studio.ui.forms import Field, add_field
from studio.ui.text import plain_label
from studio.workloads.templates import TEMPLATES, spell


class TemplateDialog(FormDialog[str]):
    """Its answer is the `template:` text. Each template keeps what was typed while another is looked at."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "New from template", ok="Create")
        self.template = choice_box({name: template.title for name, template in TEMPLATES.items()})
        self._summary = plain_label(color=theme.now().muted, wrap=True)
        self._summary.setMinimumHeight(2 * self.fontMetrics().lineSpacing())
        self.form.addRow("Template", self.template)
        self.form.addRow(self._summary)
        self.fields: dict[str, dict[str, Field]] = {}
        for name, template in TEMPLATES.items():
            usual = template.parameters()
            self.fields[name] = {
                key: add_field(self.form, option, getattr(usual, key))
                for key, option in options_of(template.parameters).items()
            }
        self.template.currentIndexChanged.connect(self._show_template)
        self._show_template()

    def answer(self) -> str:
        name = self.template.currentData()
        return spell(name, TEMPLATES[name].parameters(**{key: each.read() for key, each in self.fields[name].items()}))

    def _show_template(self) -> None:
        chosen = self.template.currentData()
        self._summary.setText(TEMPLATES[chosen].summary)
        for name, fields in self.fields.items():
            for field in fields.values():
                self.form.setRowVisible(field.widget, name == chosen)
        self.complaint.hide()
        self.form.activate()
        self.adjustSize()
