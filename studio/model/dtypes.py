"""Element types and their sizes."""

from math import prod

from studio.model.errors import InputError, suggestion

FLOAT_BITS = {"float64": 64, "float32": 32, "float16": 16, "bfloat16": 16, "float8": 8, "float4": 4}
BITS = {
    **FLOAT_BITS,
    **{f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)},
    "bool": 8,
    "complex64": 64,
    "complex128": 128,
}
_ALIASES = {
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("fp", "f") for bits in (4, 8, 16, 32, 64)},
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "bf16": "bfloat16",
    "long": "int64",
}


def canonical_dtype(name: str) -> str:
    folded = name.strip().lower().removeprefix("torch.")
    folded = _ALIASES.get(folded, folded)
    if folded not in BITS:
        raise InputError(f"unknown element type '{name}'.{suggestion(name, BITS)}")
    return folded


def byte_size(shape: tuple[int, ...], dtype: str) -> int:
    return (prod(shape) * BITS[dtype] + 7) // 8
