"""Curves and the recipe of rewrites, as a project file holds them."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from studio.formats.documents import Record
from studio.formats.graph_json import Amount
from studio.model.curve import Samples
from studio.model.recipe import MAX_CHUNKS, ChunkRange, HandMove, Recipe

Names = Annotated[tuple[str, ...], Meta(min_length=1)]


class SamplesRecord(Record):
    kind: Literal["AllReduce", "AllGather", "ReduceScatter", "AllToAll"]
    name: str
    points: Annotated[tuple[tuple[Amount, Amount], ...], Meta(min_length=1)]
    of_output: bool = False


class RangeRecord(Record):
    ops: Names
    chunks: Annotated[int, Meta(ge=1, le=MAX_CHUNKS)]


class MoveRecord(Record):
    op: str
    anchor: str
    after: bool


class RecipeRecord(Record):
    ranges: tuple[RangeRecord, ...] = ()
    fusions: tuple[Names, ...] = ()
    moves: tuple[MoveRecord, ...] = ()
    made_for: str = ""


def samples_from_record(record: SamplesRecord) -> Samples:
    return Samples(record.kind, record.name, record.points, record.of_output)


def samples_to_record(samples: Samples) -> SamplesRecord:
    kind: Any = samples.kind
    points = tuple((float(size), float(time_us)) for size, time_us in samples.points)
    return SamplesRecord(kind, samples.name, points, samples.of_output)


def recipe_from_record(record: RecipeRecord) -> Recipe:
    ranges = tuple(ChunkRange(entry.ops, entry.chunks) for entry in record.ranges)
    moves = tuple(HandMove(entry.op, entry.anchor, entry.after) for entry in record.moves)
    return Recipe(ranges, record.fusions, moves, record.made_for)


def recipe_to_record(recipe: Recipe) -> RecipeRecord:
    ranges = tuple(RangeRecord(chunked.ops, int(chunked.chunks)) for chunked in recipe.ranges)
    moves = tuple(MoveRecord(move.op, move.anchor, bool(move.after)) for move in recipe.moves)
    return RecipeRecord(ranges, recipe.fusions, moves, recipe.made_for)
