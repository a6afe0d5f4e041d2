"""JSON and YAML documents: parsing, checking against a schema, and format versions."""

import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from studio.formats.files import InputFile
from studio.model.errors import InputError, suggestion

Schema = TypeVar("Schema")

_DECLARED_FORMAT = re.compile(r"""["']?format["']?\s*:\s*["']?(studio-[\w-]+)""")
_FORMAT_BY_FIRST_KEY = {"partitions": "studio-plan", "tensors": "studio-graph", "ops": "studio-graph"}
_MAX_YAML_NESTING = 64


class Record(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The base of our schemas: a key that is not known is an error, never dropped."""


def declared_format(file: InputFile) -> str | None:
    """The `format` of one of our own documents, wherever among its keys that stands.

    A hand-written plan or graph that leaves it out is known by its first key.
    """
    is_json = file.head.lstrip().startswith("{")
    found = _DECLARED_FORMAT.search(file.head)
    if not found and is_json and re.search(r'"(ops|tensors|partitions)"\s*:', file.head):
        found = _DECLARED_FORMAT.search(file.text)
    if found:
        return found[1]
    first_key = re.match(r'\s*\{\s*"(\w+)"', file.head)
    return _FORMAT_BY_FIRST_KEY.get(first_key[1]) if first_key else None


def parse_json(text: str | bytes) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(text)  # Slower, but it tells the line and the column.
    except json.JSONDecodeError as error:
        cut_off = " Is the file cut off?" if error.pos >= len(error.doc.rstrip()) else ""
        raise InputError(f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}.{cut_off}") from error
    except (RecursionError, ValueError) as error:
        raise InputError("the JSON is nested too deeply, or holds a number that is too long.") from error


def parse_yaml(text: str) -> Any:
    """JSON is YAML too, except that it may be indented with tabs."""
    import yaml

    if text.lstrip().startswith(("{", "[")):
        try:
            return parse_json(text)
        except InputError:
            pass  # It may be YAML in flow style.
    try:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_YAML_NESTING:
                raise InputError(f"nested more than {_MAX_YAML_NESTING} levels deep.")
        _refuse_repeated_keys(yaml.compose(text, yaml.SafeLoader))
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise InputError(f"{place}not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"not valid YAML: {' '.join(str(error).split())}") from error


def _refuse_repeated_keys(root: Any) -> None:
    """PyYAML would let the last one win in silence."""
    waiting, visited = [root] if root else [], set()
    while waiting:
        node = waiting.pop()
        if node in visited or node.id == "scalar":
            continue
        visited.add(node)
        if node.id == "sequence":
            waiting += node.value
            continue
        keys = set()
        for key, value in node.value:
            if key.id == "scalar" and key.value != "<<":
                if key.value in keys:
                    raise InputError(f"line {key.start_mark.line + 1}: '{key.value}' is given twice; remove one.")
                keys.add(key.value)
            waiting.append(value)


def check_header(document: Any, name: str, newest: int) -> None:
    if not isinstance(document, dict):
        raise InputError(f"this is not a {name} file: it should hold keys and values at the top.")
    if document.get("format", name) != name:
        raise InputError(f"this is a {document['format']} file, where a {name} file is needed.")
    version = document.get("version", 1)
    if str(version).removesuffix(".0") not in map(str, range(1, newest + 1)):
        raise InputError(
            f"format version {version!r} is not one that this release reads (up to {newest}). "
            "If a newer Partition Studio wrote the file, upgrade."
        )


def convert(document: Any, schema: type[Schema]) -> Schema:
    try:
        return msgspec.convert(document, schema, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).replace("`", "'").partition(" - at ")
        if unknown := re.fullmatch(r"Object contains unknown field '(.*)'", cause, re.DOTALL):
            cause = f"unknown key '{unknown[1]}'.{suggestion(unknown[1], _keys(msgspec.inspect.type_info(schema)))}"
        else:
            cause = cause.replace("Object missing required field", "missing key").replace("Invalid enum", "unknown")
            cause = f"{cause[0].lower()}{cause[1:]}."
        place = place.strip("'").removeprefix("$").removeprefix(".")
        raise InputError(f"{place}: {cause}" if place else cause) from error


def _keys(info: msgspec.inspect.Type) -> Iterator[str]:
    for field in getattr(info, "fields", ()):
        yield field.encode_name
        yield from _keys(field.type)
    for inner in (*getattr(info, "types", ()), getattr(info, "item_type", None), getattr(info, "value_type", None)):
        if inner:
            yield from _keys(inner)


def encode(record: Record, indent: int = 0) -> bytes:
    packed = msgspec.json.encode(record)
    return (msgspec.json.format(packed, indent=indent) if indent else packed) + b"\n"
