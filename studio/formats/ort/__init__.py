"""ONNX Runtime profiles."""

import re

from studio.formats.files import InputFile
from studio.formats.ort.conditions import conditions_in
from studio.formats.ort.events import events_in, read_records
from studio.formats.ort.recording import Recording
from studio.formats.ort.runs import whole_runs

_CATEGORY = re.compile(r'"cat"\s*:\s*"(?:Session|Node)"')
_EVENT_NAME = re.compile(r'"(?:model_loading_\w+|session_initialization|model_run)"|_kernel_time"')


def sniff(file: InputFile) -> bool:
    head = file.head
    return head.lstrip().startswith("[") and bool(_CATEGORY.search(head) and _EVENT_NAME.search(head))


def read(file: InputFile, notes: list[str]) -> Recording:
    records = read_records(file.text, notes)
    return Recording(file.path.name, whole_runs(events_in(records, notes), notes), conditions_in(records))
