"""What `layouts` is asked, beside the options of `run`."""

import math
import re
from dataclasses import dataclass, fields
from typing import Any

from studio.engine.optimize.layouts.sizing import MOST_GPUS
from studio.formats.exports.launch.frameworks import FRAMEWORKS
from studio.model.errors import InputError, at, suggestion
from studio.model.layout import DEGREES, SETTINGS, Held, Layout
from studio.model.options import Choice, Count, Counts, Duration, Number, Option, described, options_of
from studio.model.settings import Settings
from studio.workflow.open.request import Request

_MULTIPLES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
MOST_SIZES = 16


@dataclass(frozen=True)
class Percent(Number):
    def parse(self, text: str) -> float:
        """A bare number below 1 is a share, as in 0.1."""
        bare = text.strip().removesuffix("%")
        number = super().parse(bare)
        return 100 * number if bare == text.strip() and 0 < number <= self.most / 100 else number


@dataclass(frozen=True)
class Tokens(Number):
    def parse(self, text: str) -> float:
        parts = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?)\s*([kmbgt]?)", text.strip().lower().replace("_", ""))
        if not parts or not 1 <= (count := float(parts[1]) * _MULTIPLES[parts[2]]) < math.inf:
            raise InputError(f"'{text}' is not a number of tokens; write it like 300B or 15T.")
        return count


@dataclass(frozen=True)
class Sizes(Counts):
    def parse(self, text: str) -> str:
        if text.strip() == "auto":
            return "auto"
        if len(sizes := self.numbers(text)) > MOST_SIZES or not all(1 <= size <= MOST_GPUS for size in sizes):
            raise InputError(f"give auto, or at most {MOST_SIZES} numbers of GPUs from 1 to {MOST_GPUS:,}.")
        return super().parse(text)


@dataclass(frozen=True)
class LayoutOptions:
    global_batch: int | None = described(
        None, Count("Global batch", "Sequences in a step.", 2**24, blank="8 for each GPU, up to 4M tokens")
    )
    headroom: float = described(
        10.0, Percent("Headroom", "The percentage of each GPU's memory that must stay free.", 0.0, 90.0, "percent")
    )
    framework: str = described(
        "",
        Choice(
            "Framework",
            "Keep to the layouts that this framework can run.",
            {"": "Any", **{name: each.title for name, each in FRAMEWORKS.items()}},
        ),
    )
    token_limit: float | None = described(
        None, Duration("Time per token", "With --serve: the longest that a token may take, as in 30ms.", blank="none")
    )
    top: int = described(10, Count("Layouts", "How many of the best to simulate and show.", 200))
    tokens: float | None = described(
        None, Tokens("Tokens", "The tokens of the whole run, as in 15T, for its days.", unit="count", blank="none")
    )
    price: float | None = described(
        None, Number("Price", "Of one GPU for an hour, in any currency, for the cost.", 0.0, 1e9, "price", blank="none")
    )
    scaling: str = described(
        "",
        Sizes("Scaling", "Also find the best layout on these numbers of GPUs; auto takes from a quarter to 4 times."),
    )


HELD_OPTIONS: dict[str, Option] = {
    "stages": Count("Pipeline parallel", ""),
    "virtual_stages": Count("Virtual stages", "", 64),
    "batch": Count("Microbatch size", ""),
    **{name: options_of(Settings)[name] for name in SETTINGS},
}
"""The fields of a layout that can be asked about."""
_SHORT_NAMES = {
    **{short.lower(): name for name, short in DEGREES.items()},
    **{"sp": "sequence_parallel", "vpp": "virtual_stages", "mbs": "batch", "microbatch": "batch"},
    "schedule": "pipeline",
}


def held_by(request: Request) -> dict[str, Any]:
    """The parts of a layout that the request gives."""
    settings, options = request.settings, request.options
    given = {
        **({"zero": 1} if settings.get("sharded_optimizer") else {}),
        **{name: settings[name] for name in SETTINGS if settings.get(name) is not None},
        "batch": request.dims.get("batch"),
        "stages": options.stages,
        "virtual_stages": options.virtual_stages if options.virtual_stages > 1 else None,
        "stage_layers": Counts.numbers(options.stage_layers) or None,
    }
    return {each.name: given[each.name] for each in fields(Layout) if given.get(each.name) is not None}


def parse_held(text: str) -> Held:
    """As in `TP 8`, `tp=8,zero=3`, `FSDP` or `TP 4 · PP 2, recompute layer`."""
    held, rest = {}, re.sub(r"\bfsdp2?\b", "zero=3", text.lower().strip(" ?"))
    while rest := rest.lstrip(" ,;·"):
        if not (found := re.match(r"-*([a-z][a-z_-]*)(?:[\s=:]+|(?=\d))([\w-]+)", rest)):
            raise InputError(f"'{text}' should name parts of a layout, as in 'TP 8' or 'pp=4,zero=3'.")
        word, value, rest = found[1].replace("-", "_"), found[2], rest[found.end() :]
        if (name := _SHORT_NAMES.get(word, word)) not in HELD_OPTIONS:
            known = [*_SHORT_NAMES, *HELD_OPTIONS]
            raise InputError(f"a layout has no '{word}'.{suggestion(word, known)} It has {', '.join(known)}.")
        with at(word):
            held[name] = HELD_OPTIONS[name].parse("" if (name, value) == ("recompute", "none") else value)
    if not held:
        raise InputError("name a part of a layout, as in 'TP 8'.")
    return held
