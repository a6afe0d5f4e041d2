"""Mending the ways in which Kineto is known to write broken JSON."""

import json
import re

# A quote ends a string only if JSON's punctuation goes on plausibly after it. One that never ends takes all the rest,
# or the search would start again at each later quote.
_STRING_OR_BARE_WORD = re.compile(
    r'"(?P<text>(?>\\\\|\\"(?!\s*,\s*"\w)|.)*?)'
    r'(?:"(?=\s*(?::|,\s*(?:["\[{]|-?\d+\s*[,\]])|[}\]]\s*(?:[,}\]]|\Z)))|\Z)'
    r"|\b(?:N/A|NaN|nan|inf|Infinity)\b",
    re.DOTALL,
)


def repaired(data: bytes) -> bytes:
    """Escapes stray quotes, backslashes and control bytes, replaces what is not UTF-8, and turns N/A into null."""
    return _STRING_OR_BARE_WORD.sub(_as_json, data.decode(errors="replace")).replace("-null", "null").encode()


def _as_json(found: re.Match[str]) -> str:
    if found["text"] is None:
        return "null"
    try:
        return json.dumps(json.loads(found[0]))
    except ValueError:
        return json.dumps(found["text"])
