"""ONNX Runtime profiles."""

import re

from studio.formats.files import InputFile
from studio.formats.ort.events import read_events
from studio.formats.ort.recording import Recording
from studio.formats.ort.runs import whole_runs

_CATEGORY = re.compile(r'"cat"\s*:\s*"(?:Session|Node)"')
_EVENT_NAME = re.compile(r'"(?:model_loading_\w+|session_initialization|model_run)"|_kernel_time"')


def sniff(file: InputFile) -> bool:
    head = file.head
    return head.lstrip().startswith("[") and bool(_CATEGORY.search(head) and _EVENT_NAME.search(head))


def read(file: InputFile, notes: list[str]) -> Recording:
    return Recording(file.path.name, whole_runs(read_events(file.text, notes), notes))
