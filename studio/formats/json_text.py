"""JSON, with nothing lost in silence."""

import json
from collections import Counter
from typing import Any

import msgspec

from studio.formats.slips import slip_near
from studio.model.errors import InputError


def parse_json(text: str | bytes) -> Any:
    try:
        try:
            document = msgspec.json.decode(text)
            # Of a repeated key only the last is kept, and then a colon is missing when it is written out again.
            colons = text.count(":") if isinstance(text, str) else text.count(b":")
            if msgspec.json.encode(document).count(b":") == colons:
                return document
        except msgspec.DecodeError:
            pass
        document = json.loads(text, object_pairs_hook=_without_repeats)  # Slower, but it tells what is wrong.
        json.dumps(document, ensure_ascii=False).encode()
        return document
    except json.JSONDecodeError as error:
        is_cut_off = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        hint = " Is the file cut off?" if is_cut_off else slip_near(error.doc, error.lineno, is_yaml=False)
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise InputError(f"line {error.lineno}, column {error.colno}: not valid JSON: {cause}.{hint}") from error
    except UnicodeError as error:
        raise InputError(r"a text in the JSON is not Unicode: it has half of a pair, such as \ud83d.") from error
    except RecursionError as error:
        raise InputError("the JSON is nested too deeply; the limit is several hundred levels.") from error
    except ValueError as error:
        raise InputError("a number in the JSON has thousands of digits.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        name = f" in '{found['name']}'" if isinstance(found.get("name"), str) and key != "name" else ""
        raise InputError(f"the key '{key}' is given twice{name}; remove one.")
    return found
