"""The events of a profile, from a file that may be cut off or hold names that are not valid JSON."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from studio.model.errors import InputError, counted

Shape = tuple[int, ...]

_DECODER = json.JSONDecoder(strict=False)
_NODE_SUFFIX = "_kernel_time"
_MAX_MICROSECONDS = 2.0**63
_EVENT_START = re.compile(r'\{\s*"cat"\s*:')
_RAW_NAME = re.compile(r'("name"\s*:\s*)"(.*?)"(\s*,\s*"args")', re.DOTALL)


class Kernel(NamedTuple):
    """A node as the runtime ran it. It is the same in every run with inputs of the same size."""

    name: str
    kind: str
    inputs: tuple[Shape, ...]
    """Without the weights that the runtime packed ahead of time."""
    outputs: tuple[Shape, ...]
    provider: str


class Event(NamedTuple):
    start_us: float
    duration_us: float
    thread: str
    kernel: Kernel | None
    """None for the event that spans a whole run."""

    @property
    def end_us(self) -> float:
        return self.start_us + self.duration_us


def read_records(text: str, notes: list[str]) -> list[Any]:
    try:
        records = json.loads(text)
    except (ValueError, RecursionError):
        records = list(_salvaged(text, notes))
    if not isinstance(records, list):
        raise InputError("an ONNX Runtime profile is a JSON list of events, and this is not.")
    return records


def events_in(records: list[Any], notes: list[str]) -> list[Event]:
    events, malformed = [], 0
    kernels: dict[Kernel | None, Kernel | None] = {}
    for record in records:
        try:
            if event := _event(record):
                events.append(event._replace(kernel=kernels.setdefault(event.kernel, event.kernel)))
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            malformed += 1
    if malformed:
        notes.append(f"left out {counted(malformed, 'event')} without a valid name, time or shape.")
    return events


def _event(record: Any) -> Event | None:
    category, name = record.get("cat"), record.get("name")
    if category == "Node" and name.endswith(_NODE_SUFFIX):
        details = record.get("args", {})
        kernel = Kernel(
            name.removesuffix(_NODE_SUFFIX),
            str(details.get("op_name", "")),
            _shapes(details.get("input_type_shape", ())),
            _shapes(details.get("output_type_shape", ())),
            str(details.get("provider", "")),
        )
    elif name == "model_run":
        kernel = None
    else:
        return None
    start, duration = float(record["ts"]), float(record["dur"])
    if not (abs(start) < _MAX_MICROSECONDS and 0 <= duration < _MAX_MICROSECONDS):
        raise ValueError
    return Event(start, duration, str(record.get("tid")), kernel)


def _shapes(typed_shapes: Any) -> tuple[Shape, ...]:
    return tuple(tuple(map(int, shape)) for typed in typed_shapes for shape in typed.values())


def _salvaged(text: str, notes: list[str]) -> Iterator[Any]:
    """Each event by itself. The runtime writes names as they are, so a quote or backslash in one breaks the JSON."""
    starts = [found.start() for found in _EVENT_START.finditer(text)]
    is_cut_off = not re.search(r"\}\s*,?\s*\]\s*$", text[-256:])
    repaired = lost = 0
    for start, end in pairwise([*starts, len(text)]):
        piece = text[start:end]
        record = _decoded(piece)
        if record is None:
            record = _decoded(_RAW_NAME.sub(lambda found: found[1] + json.dumps(found[2]) + found[3], piece, count=1))
            repaired += record is not None
        if record is not None:
            yield record
        elif end < len(text):
            lost += 1
        else:
            is_cut_off = True
    if is_cut_off:
        notes.append("the profile is cut off; the runs that are whole were loaded.")
    if repaired:
        notes.append(f"repaired {counted(repaired, 'event')} with a bare quote or backslash in the name.")
    if lost:
        notes.append(f"left out {counted(lost, 'damaged event')}.")


def _decoded(piece: str) -> Any:
    try:
        return _DECODER.raw_decode(piece)[0]
    except (ValueError, RecursionError):
        return None
