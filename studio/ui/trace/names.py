"""Kernel names, short enough to tell apart in a table."""

import re
from functools import lru_cache

_LONGEST_READ, _LONGEST_WHOLE = 600, 48
_INNERMOST_BRACKETS = re.compile(r"\([^()]*\)|\{[^{}]*\}")
_NAMESPACE = re.compile(r"\b\w+::|::")
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_PLUMBING = re.compile(r"operator|const|unsigned|true|false|char|[Aa]rray|gpu_kernel_impl\w*|func_wrapper_t|ReduceOp")
_MOST_WORDS = 3


@lru_cache(maxsize=4096)
def brief_name(name: str) -> str:
    """Of a C++ signature, the function and the first names among its template arguments: they say what it computes.

    Any other name is left as it is.
    """
    if not (name.startswith("void ") or "::" in name or re.match(r"\w+[<(]", name)):
        return name
    text, removed = name.removeprefix("void ")[:_LONGEST_READ], 1
    while removed:
        text, removed = _INNERMOST_BRACKETS.subn(" ", text)
    function, bracket, arguments = text.partition("(")[0].partition("<")
    if not function or (not bracket and "(" not in name):
        return name  # Such as the operator aten::mm.
    if len(whole := _NAMESPACE.sub("", text).strip()) <= _LONGEST_WHOLE:
        return whole or name
    words = dict.fromkeys(
        word for word in _WORD.findall(_NAMESPACE.sub("", arguments)) if not _PLUMBING.fullmatch(word)
    )
    told = ", ".join(list(words)[:_MOST_WORDS])
    return _NAMESPACE.sub("", function).strip() + f"<{told}>" * bool(told) or name
