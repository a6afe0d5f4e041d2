"""The strategy `search`: Glow's plans, then the best pipelines, then annealing, in rounds on two threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count
from time import monotonic

import numpy as np

from studio.engine.edit.moves import settled
from studio.engine.execution import placed
from studio.engine.partition.balanced import balanced
from studio.engine.partition.finishing import finish
from studio.engine.partition.glow import glow
from studio.engine.partition.heterogeneous import memory
from studio.engine.partition.job import Job, NoPlanError
from studio.engine.partition.lookups import tables
from studio.engine.partition.options import Objective
from studio.engine.partition.sparse import sparse
from studio.engine.rewrite.training import step_workload
from studio.engine.schedule.orders import ORDERS
from studio.engine.schedule.step import Step
from studio.engine.search.bounds import lower_bound
from studio.engine.search.explorers import Found, annealed, restaged, scored
from studio.engine.search.incumbent import MEASURES, Incumbent, measure, plan_of, simulated
from studio.engine.search.obstacles import obstacle
from studio.engine.search.space import Space, build_space
from studio.engine.search.stages import Stager
from studio.engine.search.units import free_units, staged_units
from studio.model.arrays import Ints, unique_pairs
from studio.model.errors import InputError, counted
from studio.model.plan import Plan
from studio.model.project import Project
from studio.model.result import Problem
from studio.model.units import TIME

THREADS = 2
"""Fixed, so that a seed gives the same plan on any machine."""
STEPS_PER_UNIT, MOST_STEPS = 400, 40_000
LONGEST_RUN = 32
"""As a multiple of the usual steps."""
ORDERS_PER_ATTEMPT = 6
PIPELINE_ROUNDS = 4
"""The first rounds look for pipelines only, and after those every so many."""
CLOSE_ENOUGH = 1e-4


def search(job: Job) -> Plan:
    return _Search(job).run()


def launch_order_for(project: Project, objective: Objective) -> Ints | None:
    """What the latency objective times. Orders that depend on the plan are taken as they are for the present one."""
    if objective != "latency":
        return None
    work = step_workload(project)
    return ORDERS.get(project.settings.order, ORDERS["source"])(Step(work, placed(work, project)))


def _is_recommender(job: Job) -> bool:
    """A language model has tables too, but the sparse flow would merely copy all the rest of it to every device."""
    return 2 * sum(table.bytes for table in tables(job.graph)) > job.graph.weight_bytes


class _Search:
    def __init__(self, job: Job) -> None:
        project, options = job.project, job.options
        if options.stages and options.stages > len(job.cluster.devices):
            raise InputError(
                f"{options.stages} stages were asked for, but there are {counted(len(job.cluster.devices), 'device')}."
            )
        devices = np.arange(options.stages or len(job.cluster.devices))
        space_of = partial(
            build_space,
            project,
            devices=devices,
            order=launch_order_for(project, options.objective),
            replication=options.replication,
        )
        units, edges = staged_units(project.graph, options.between_modules)
        self._job, self._incumbent = job, Incumbent(job)
        self._staged = space_of(units, edges=edges)
        self._free = (
            self._staged if options.contiguous else space_of(free_units(project.graph, options.between_modules))
        )
        self._stager, self._bound = Stager(self._staged), lower_bound(self._free)
        self._obstacle = obstacle(project, self._free)
        self._steps = min(STEPS_PER_UNIT * len(self._free), MOST_STEPS)
        self._pipeline: Found | None = None
        self._mixed: Found | None = None
        self._failure: NoPlanError | None = None
        self._started = self._deadline = np.inf

    def run(self) -> Plan:
        job, options = self._job, self._job.options
        job.progress.report(
            0.0, "Trying Glow's flows. The first search after installing also takes a while to compile."
        )
        for plan in self._known_plans():
            self._start_from(plan)
        if self._obstacle or self._gap_is_closed():
            return self._conclusion()
        if not job.progress.cancelled:
            annealed(self._free, scored(self._free, np.zeros(len(self._free), np.int64)), 0, 0, lambda: True)
            self._take_pipeline(restaged(self._staged, self._stager, None, 1, options.seed, self._must_stop))
        self._started = monotonic()  # Only now are the kernels compiled.
        self._deadline = np.inf if options.rounds else self._started + options.budget
        with ThreadPoolExecutor(THREADS) as threads:
            for number in range(options.rounds) if options.rounds else count():
                if self._must_stop() or self._gap_is_closed():
                    break
                self._round(threads, number)
        return self._conclusion()

    def _gap_is_closed(self) -> bool:
        return self._incumbent.value <= self._bound * (1 + CLOSE_ENOUGH)

    def _beats_the_bound(self) -> bool:
        """Only a plan with copies of a partition can."""
        return self._incumbent.value < self._bound * (1 - CLOSE_ENOUGH)

    def _must_stop(self) -> bool:
        progress, options, value = self._job.progress, self._job.options, self._incumbent.value
        if self._deadline < np.inf:
            progress.share = min((monotonic() - self._started) / max(options.budget, 1e-9), 1.0)
        progress.status = f"Best so far: {self._standing()}." if value < np.inf else "No valid plan yet."
        return progress.cancelled or monotonic() >= self._deadline

    def _standing(self) -> str:
        value = self._incumbent.value
        figure = f"{MEASURES[self._job.options.objective]} {TIME.format(value)}"
        if self._obstacle or self._beats_the_bound():
            return figure
        bound = min(self._bound, value)
        gap = 1 - bound / value if value else 0
        decimals = 2 if gap < 1e-3 and not self._gap_is_closed() else 1
        return f"{figure}, lower bound {TIME.format(bound)}, gap {gap:.{decimals}%}"

    def _known_plans(self) -> Iterator[Plan]:
        job = self._job
        yield settled(job.project)
        flows: list[Callable[[Job], Plan]] = [balanced, glow, memory, *([sparse] if _is_recommender(job) else [])]
        for flow in flows:
            if job.progress.cancelled:
                return
            try:
                yield flow(replace(job, notes=[]))
            except NoPlanError as error:
                self._failure = self._failure or error
                yield error.attempt
            except InputError:
                continue  # More stages than the flow's one backend has devices.

    def _start_from(self, plan: Plan) -> None:
        """A plan that breaks the options' rules is still a place to start from."""
        job, space = self._job, self._free
        # Putting pinned and colocated ops in their places may split partitions, so the rules are checked after that.
        plan = finish(replace(job, options=replace(job.options, saturate=False, replication=1), notes=[]), plan)
        device = space.devices_in(replace(job.project, plan=plan))
        if device is not None and not job.options.contiguous:
            self._take_mixed(scored(space, device), offers=False)
        used = [device for part in plan.partitions for device in part.devices]
        whole_units = len(unique_pairs(space.unit_of, plan.assignment[job.flow.anchor])[0]) == len(space)
        exportable = whole_units and len(used) == len(plan.partitions)
        in_reach = all(job.cluster.position[device] < len(space.devices) for device in used)
        one_each = len(set(used)) == len(used) == len(plan.partitions)
        if in_reach and (one_each or not job.options.contiguous) and (exportable or not job.options.between_modules):
            self._incumbent.offer(plan, is_known=True)

    def _round(self, threads: ThreadPoolExecutor, number: int) -> None:
        options = self._job.options
        seeds = np.random.SeedSequence([options.seed, number]).generate_state(THREADS).tolist()
        if options.rounds:
            self._job.progress.share = number / options.rounds
        # A pipeline runs nothing of one microbatch side by side, so for latency it is only a place to start from.
        opening = PIPELINE_ROUNDS if options.objective == "throughput" else 1
        if options.contiguous or number < opening or not number % (4 * PIPELINE_ROUNDS):
            for found in list(threads.map(self._better_pipeline, seeds)):
                self._take_pipeline(found)
            return
        # Runs of 1, 2, 1, 4, 1, 2, 1, 8... times the usual length suit any budget.
        start = self._mixed or scored(self._free, np.zeros(len(self._free), np.int64))
        attempt = partial(
            annealed, self._free, start, self._steps * min(2 * (number & -number), LONGEST_RUN), stop=self._must_stop
        )
        for found in list(threads.map(attempt, seeds)):
            self._take_mixed(found)

    def _better_pipeline(self, seed: int) -> Found | None:
        found = restaged(self._staged, self._stager, self._pipeline, ORDERS_PER_ATTEMPT, seed, self._must_stop)
        if found is None:
            return None
        polished = annealed(self._staged, found, self._steps, seed, self._must_stop)
        return polished if polished.score < found.score else found

    def _take_pipeline(self, found: Found | None) -> None:
        if found is None or (self._pipeline and found.score >= self._pipeline.score):
            return
        if self._holds_up(self._staged, found):
            self._pipeline = found
        if not self._job.options.contiguous:
            device = np.zeros(len(self._free), np.int64)
            device[self._free.unit_of] = found.device[self._staged.unit_of]
            self._take_mixed(scored(self._free, device), offers=self._job.options.between_modules)

    def _take_mixed(self, found: Found, offers: bool = True) -> None:
        if self._mixed and found.score >= self._mixed.score and np.isfinite(self._mixed.score):
            return
        if not offers or np.isinf(found.score) or self._holds_up(self._free, found):
            self._mixed = found

    def _holds_up(self, space: Space, found: Found) -> bool:
        """A device's pieces also hold what passes between them; the search misses that, and learns to leave room."""
        options, plan = self._job.options, plan_of(self._job, space, found)
        if options.between_modules and space is self._staged and not options.contiguous:
            return True  # Its tied weights may be apart.
        if options.contiguous and len({part.devices for part in plan.partitions}) < len(plan.partitions):
            return False
        result = self._incumbent.offer(plan)
        for column, position in enumerate(space.devices.tolist()):
            excess = result.placement.memory_bytes[position] - self._job.project.cluster.devices[position].memory
            space.model.capacity[column] -= max(excess, 0) / 2 / options.replication
        return not result.problems

    def _conclusion(self) -> Plan:
        job, plan = self._job, self._incumbent.plan
        if plan is None:
            raise self._why_none()
        if job.options.saturate:
            plan, value = self._best_when_saturated(plan)
            if value < self._incumbent.value:
                what = MEASURES[job.options.objective]
                job.notes.append(f"{what} {TIME.format(value)} with copies, for which there is no lower bound.")
                return plan
        if not (self._obstacle or self._beats_the_bound()):
            job.bounds.append(min(self._bound, self._incumbent.value))
        job.notes.append(f"{self._standing()}. {self._outlook()}")
        if job.project.settings.trains and job.options.objective == "throughput":
            job.notes.append("a training step also has bubbles and waits, which only the latency objective counts.")
        return plan

    def _best_when_saturated(self, found: Plan) -> tuple[Plan, float]:
        """Many copies of a small plan may beat the best large one. `--stages` fixes the size of a copy."""
        job = replace(self._job, notes=[])
        plans = [found, *(() if job.options.stages else self._incumbent.known)]
        results = (simulated(job, plan) for plan in plans)
        values = [np.inf if result.problems else measure(result, job.options.objective) for result in results]
        return plans[int(np.argmin(values))], min(values)

    def _outlook(self) -> str:
        if self._beats_the_bound() and not self._obstacle:
            return "The search makes no copies of partitions, and no plan without them does as well."
        if self._obstacle:
            return f"It is the best of the present plan and Glow's, since {self._obstacle.message}."
        if self._gap_is_closed():
            return "No plan that keeps to the options does better, short of copying partitions."
        return "The bound leaves transfers and memory aside, so the best plan may lie above it."

    def _why_none(self) -> NoPlanError:
        """Glow's flows explain themselves well, but know nothing of the search's own options."""
        job, options = self._job, self._job.options
        attempt = self._failure.attempt if self._failure else settled(job.project)
        remedies = {
            "several partitions per device": options.contiguous and not self._obstacle,
            "cuts within modules": options.between_modules,
            "more devices": len(self._free.devices) < len(job.cluster.devices),
        }
        allow = " or ".join(remedy for remedy, applies in remedies.items() if applies)
        if job.progress.cancelled and not self._obstacle:
            return NoPlanError(Problem("devices", "The search was stopped before it had found a valid plan."), attempt)
        if self._failure and not allow:
            return self._failure
        problem = self._obstacle or Problem("devices", "none that was tried keeps to the options and is valid")
        advice = f" Try allowing {allow}." if allow else ""
        return NoPlanError(replace(problem, message=f"No plan found: {problem.message}.{advice}"), attempt)
