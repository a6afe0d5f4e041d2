"""The plans that a search starts from, and must not do worse than."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from studio.engine.edit.moves import settled
from studio.engine.partition.balanced import balanced
from studio.engine.partition.glow import glow
from studio.engine.partition.heterogeneous import memory
from studio.engine.partition.job import Job, NoPlanError
from studio.engine.partition.lookups import tables
from studio.engine.partition.sparse import sparse
from studio.engine.search.space import Space
from studio.model.arrays import unique_pairs
from studio.model.errors import InputError
from studio.model.plan import Plan


def known_plans(job: Job, failures: list[NoPlanError]) -> Iterator[Plan]:
    """The present plan, then those of Glow's flows. One that fails gives its nearest miss."""
    yield settled(job.project)
    flows: list[Callable[[Job], Plan]] = [balanced, glow, memory, *([sparse] if _is_recommender(job) else [])]
    for flow in flows:
        if job.progress.cancelled:
            return
        try:
            yield flow(replace(job, notes=[]))
        except NoPlanError as error:
            failures.append(error)
            yield error.attempt
        except InputError:
            continue  # More stages than the flow's one backend has devices.


def keeps_to_the_options(job: Job, space: Space, plan: Plan) -> bool:
    used = [device for part in plan.partitions for device in part.devices]
    whole_units = len(unique_pairs(space.unit_of, plan.assignment[job.flow.anchor])[0]) == len(space)
    exportable = whole_units and len(used) == len(plan.partitions)
    in_reach = all(job.cluster.position[device] < len(space.devices) for device in used)
    one_each = len(set(used)) == len(used) == len(plan.partitions)
    return in_reach and (one_each or not job.options.contiguous) and (exportable or not job.options.between_modules)


def _is_recommender(job: Job) -> bool:
    """A language model has tables too, but the sparse flow would merely copy all the rest of it to every device."""
    return 2 * sum(table.bytes for table in tables(job.graph)) > job.graph.weight_bytes
