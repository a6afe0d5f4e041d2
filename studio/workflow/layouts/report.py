"""The answer of `layouts` as text and as JSON."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from studio.engine.sim.breakdown import PARTS
from studio.formats.exports.launch.frameworks import FRAMEWORKS
from studio.model.errors import counted
from studio.model.settings import ENGINE_TITLES
from studio.model.units import SIZE, TIME, rounded
from studio.workflow.layouts.answer import Answer, Row
from studio.workflow.layouts.options import LayoutOptions
from studio.workflow.report.columns import aligned

VERSION = 1


def flag_words(values: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in values.items():
        flag = name.replace("_", "-")
        words += [f"--{'' if value else 'no-'}{flag}"] if isinstance(value, bool) else [f"--{flag}", str(value)]
    return words


def as_json(answer: Answer, options: LayoutOptions, given: Sequence[str]) -> dict[str, Any]:
    """`given` are the flags of `run` that the request had, apart from those of a layout."""

    def figures(row: Row) -> dict[str, Any]:
        names = ("gpus", "makespan_us", "tokens_per_s", "mfu", "peak_bytes", "needed_bytes")
        return {
            "title": row.title,
            **{name: getattr(row, name) for name in names},
            "parts_us": dict(row.parts_us),
            "runs_in": list(row.runs_in),
            "days": row.days(options.tokens),
            "cost": row.cost(options.tokens, options.price),
            **row.details,
        }

    return {
        "version": VERSION,
        "considered": answer.considered,
        "lost": dict(answer.lost),
        "fewest_gpus": answer.fewest_gpus,
        "alternatives": list(answer.alternatives),
        "layouts": [
            {"args": args_of(answer, row, given), **figures(row), "why_not": row.why_not} for row in answer.rows
        ],
        "scaling": [{"cluster_gpus": size, "best": row and figures(row)} for size, row in answer.scaling.items()],
        "why_not": list(answer.why_not),
        "warnings": list(answer.notes),
    }


def args_of(answer: Answer, row: Row, given: Sequence[str]) -> list[str]:
    return [*given, *answer.flags, *row.flags]


def as_text(answer: Answer, options: LayoutOptions, model: str, given: Sequence[str]) -> str:
    blocks = [answer.heading]
    if answer.rows:
        blocks.append("\n".join(_ranked(answer.rows, options)))
        blocks.append(f"Memory is the fullest GPU's peak, with what its runtime reserves.\n{tally(answer)}")
        command = shlex.join(["partition-studio", "run", model, *args_of(answer, answer.rows[0], given)])
        blocks.append(f"To simulate the first, or to --export it:\n  {command}")
    else:
        blocks.append("\n".join(no_fit_lines(answer)))
    if answer.why_not:
        blocks.append("\n".join(f"Why not {text}" for text in answer.why_not))
    if answer.scaling:
        blocks.append("\n".join(aligned(scaling_table(answer.scaling, options), 2)))
    return "\n\n".join(blocks)


def tally(answer: Answer) -> str:
    lost = ", ".join(f"{count:,} {reason}" for reason, count in answer.lost.items())
    return f"Ranked {counted(answer.considered, 'layout')}{lost and '; not shown: '}{lost}."


def no_fit_lines(answer: Answer) -> list[str]:
    more = f"It would fit on {answer.fewest_gpus:,} GPUs." if answer.fewest_gpus else "More GPUs would not help."
    others = [f"On these GPUs it would fit with {'; or '.join(answer.alternatives)}."] * bool(answer.alternatives)
    return [answer.no_fit, more, *others]


def frameworks_of(row: Row) -> str:
    return (
        ", ".join(FRAMEWORKS[name].title if name in FRAMEWORKS else ENGINE_TITLES[name] for name in row.runs_in)
        or "none"
    )


def figure_cells(row: Row, options: LayoutOptions) -> dict[str, str]:
    days, cost = row.days(options.tokens), row.cost(options.tokens, options.price)
    of_a_step = {
        "Step": TIME.format(row.makespan_us),
        "Tokens/s": f"{row.tokens_per_s:,.0f}",
        "MFU": "" if row.mfu is None else f"{row.mfu:.1%}",
        "Memory": SIZE.format(row.needed_bytes),
    }
    cells = {
        **(row.figures or of_a_step),
        "Days": "" if days is None else rounded(days),
        "Cost": "" if cost is None else rounded(cost),
    }
    return {title: cell for title, cell in cells.items() if cell}


def _ranked(rows: Sequence[Row], options: LayoutOptions) -> list[str]:
    def shares(row: Row) -> dict[str, str]:
        parts = {
            "Comm": sum(row.parts_us.get(part, 0) for part in PARTS[2:-1]),
            "Bubble": row.parts_us.get(PARTS[-1], 0),
        }
        return {title: f"{time / row.makespan_us:.0%}" for title, time in parts.items() if row.parts_us}

    texts = [{"#": str(number), **row.cells, "Runs in": frameworks_of(row)} for number, row in enumerate(rows, 1)]
    worded = [title for title in texts[0] if any(each[title] for each in texts)]
    cells = [text | figure_cells(row, options) | shares(row) for text, row in zip(texts, rows, strict=True)]
    titles = [*worded, *(title for title in cells[0] if title not in texts[0])]
    return aligned([titles, *([each[title] for title in titles] for each in cells)], len(worded))


def scaling_table(scaling: Mapping[int, Row | None], options: LayoutOptions) -> list[list[str]]:
    """With a row of titles. Efficiency is the rate for each GPU, against the smallest cluster on which the job fits."""
    fitting = {size: row for size, row in scaling.items() if row}
    base = next((row.tokens_per_s / size for size, row in fitting.items()), 1.0)
    cells = {
        size: figure_cells(row, options) | {"Efficiency": f"{row.tokens_per_s / size / base:.0%}"}
        for size, row in fitting.items()
    }
    titles = list(next(iter(cells.values()), {}))
    table = [["GPUs", "Best layout", *titles]]
    for size, row in scaling.items():
        name = row.title + f" (on {row.gpus:,})" * (row.gpus < size) if row else "none fits"
        table.append([f"{size:,}", name, *(cells.get(size, {}).get(title, "") for title in titles)])
    return table
