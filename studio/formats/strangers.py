"""Saying what is wrong with a file that no reader takes."""

import re

from studio.formats.files import InputFile
from studio.formats.json_text import parse_json
from studio.formats.tables import first_row
from studio.model.errors import InputError, listing, suggestion

_BY_START = (
    ("version https://git-lfs", "this is a Git LFS pointer; fetch the real file with 'git lfs pull'"),
    ("<", "this is HTML or XML, perhaps from a failed download"),
    ("PK", "this is a zip archive, such as a PyTorch checkpoint or a workbook; export it to ONNX or CSV first"),
)
_WRAPPED_JSON = re.compile(r"(?:```|//|/\*)[^\n]*\n\s*[{\[]\s*[{\"]")
_TELLING_KEYS = ("devices", "backendName", "partitions", "tensors", "traceEvents", "maxFPGAs", "results")
_HEADINGS = ("op", "bytes", "time_us", "time_ms")


def refuse_wrapped_json(file: InputFile) -> None:
    """JSON under a comment or a code fence would be taken for some other format, or for none."""
    if _WRAPPED_JSON.match(file.head.lstrip()):
        parse_json(file.text)


def refusal(file: InputFile, wanted: list[str]) -> InputError:
    return InputError(f"{_what_it_is(file)} It should be {', '.join(wanted[:-1])} or {wanted[-1]}.")


def _what_it_is(file: InputFile) -> str:
    start = file.head.lstrip()
    if told := next((what for mark, what in _BY_START if start.startswith(mark)), None):
        return f"{told}."
    keys = re.findall(r"""(?m)(?:^|[{,])[ \t-]{0,8}["']?(\w{1,32})["']?:""", start[:4096])
    key_hint = _misspelling(keys, _TELLING_KEYS)
    if start.startswith(("{", "[")):
        parse_json(file.text)
        return "this is JSON of no known kind" + (key_hint or '; a graph has "format": "studio-graph".')
    if not key_hint and (cells := first_row(start)) and "".join(cells).isprintable():
        heading_hint = _misspelling(cells, _HEADINGS)
        if heading_hint or len(cells) > 1 or cells[0].lower() in _HEADINGS:
            return f"a column is missing: the first row has only {listing(map(repr, cells))}{heading_hint or '.'}"
    return f"the format is not known{key_hint or '.'}"


def _misspelling(words: list[str], known: tuple[str, ...]) -> str:
    hints = ((word, suggestion(word, known, closeness=0.75)) for word in words[:50] if word not in known)
    return next((f", and '{word}' means nothing here.{hint}" for word, hint in hints if hint), "")
