"""The search for a training job: its defaults, its rows, "why not", what would fit, and the scaling curve."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cache

import numpy as np

from studio.engine.optimize.layouts.job import LanguageModel, LayoutJob
from studio.engine.optimize.layouts.probes import Probes
from studio.engine.optimize.layouts.ranking import Estimate
from studio.engine.optimize.layouts.search import Findings, Search, Simulated
from studio.engine.optimize.layouts.sizing import MOST_GPUS, any_that_fits, fewest_gpus
from studio.engine.sim.breakdown import PARTS
from studio.formats.exports.launch.frameworks import FRAMEWORKS
from studio.model.errors import InputError, counted
from studio.model.graph import Graph
from studio.model.layout import RECOMPUTE_TITLES, SETTINGS, Held, Layout, spell_held
from studio.model.options import Counts
from studio.model.progress import UNWATCHED, Progress
from studio.model.project import Project
from studio.model.units import SIZE
from studio.workflow.export.launch import config_of, launch_of
from studio.workflow.layouts import reasons
from studio.workflow.layouts.answer import Answer, Loser, Row
from studio.workflow.layouts.options import LayoutOptions
from studio.workflow.layouts.report import flag_words
from studio.workflow.open.dimensions import graph_at, with_dims
from studio.workloads import language_model

USUAL_STEP_TOKENS = 2**22
USUAL_SEQUENCES_A_GPU = 8
SCALING_FACTORS = (0.25, 0.5, 1, 2, 4)
SHORTEST_SEQUENCE = 512
PLOTTED_MEMORY, PLOTTED_SPEED, PLOT_CELLS = 1.3, 0.6, 48
OUT_OF_MEMORY, NO_HEADROOM, SLOWER = "out of memory", "too little headroom", "slower"


def usual_global_batch(project: Project) -> int:
    """A power of two."""
    most = min(USUAL_SEQUENCES_A_GPU * project.cluster.gpus, max(USUAL_STEP_TOKENS // project.dims["sequence"], 1))
    return 1 << most.bit_length() - 1


class TrainingSearch:
    """One job. Its questions share their probes, so that all after the first are quick."""

    def __init__(self, project: Project, options: LayoutOptions, held: Held) -> None:
        self.options, self._given, self._held, self._notes = options, project, held, list[str]()
        settings = replace(project.settings, train=True)
        if not (settings.mixed_precision or settings.precision):
            settings = replace(settings, mixed_precision="bfloat16")
        self._project = project = replace(project, settings=settings)
        if settings.mixed_precision == "float8":
            self._notes.append("activations count as 16-bit; a framework that keeps some in 8 bits fits more layouts.")
        self._launch = launch_of(project, Layout())
        framework = FRAMEWORKS.get(options.framework)
        if framework and (objection := self._objection(Layout(zero=3))):
            raise InputError(objection)
        held = {**(framework.held if framework else {}), **held}
        model, batch = _model_of(project), self._global_batch()
        self.job = LayoutJob(project, model, batch, options.headroom / 100, held, self._objection)
        self._probes, self.findings = Probes(self.job), Findings(self.job)

    def run(self, progress: Progress = UNWATCHED, found: Callable[[Answer], None] | None = None) -> Answer:
        """`found` is called with the answer so far, after each new row."""
        tell = (lambda findings: found(self._answer(findings))) if found else None
        self.findings = Search(self.job, self._probes, progress, tell).run(self.options.top, self._is_launchable)
        answer = replace(self._answer(self.findings), others=list(self._others(self.findings)) if found else ())
        if answer.rows or progress.cancelled:
            return answer
        answer = replace(answer, no_fit=f"No layout{self._with_held} fits. {self._no_fit(self.findings)}")
        answer = replace(answer, fewest_gpus=fewest_gpus(self.job, self._probes, progress))
        return replace(answer, alternatives=list(self._alternatives(progress)))

    def why_not(self, asked: Held, progress: Progress = UNWATCHED) -> tuple[str, Row | None]:
        """What becomes of the best layout that has these values; and that layout, if it fits."""
        name, best = spell_held(asked), next(iter(self.findings.best), None)
        if best and all(getattr(best.layout, key) == value for key, value in asked.items()):
            return f"{name}: the best layout has it.", self._row(best, best)
        try:
            findings = Search(self.job.holding(asked), self._probes, progress).run(2)
        except InputError as error:
            return f"{name}: {error}", None
        progress.check()
        if not findings.best:
            return f"{name}: no layout with it fits. {self._no_fit(findings)}", None
        rival = findings.best[0]
        outcome = reasons.slower(rival, best) if best else "fits"
        return f"{name}: the best with it ({rival.layout}) {outcome}.", self._row(rival, best or rival)

    def scaling(self, progress: Progress = UNWATCHED) -> Iterator[tuple[int, Row | None]]:
        """The best layout for each number of GPUs, at the same global batch."""
        gpus, asked = self.job.gpus, self.options.scaling
        usual = (min(max(int(gpus * factor), 1), MOST_GPUS) for factor in SCALING_FACTORS)
        sizes = sorted(set(usual if asked in ("", "auto") else Counts.numbers(asked)))
        for number, size in enumerate(sizes):
            part = progress.part(number / len(sizes), (number + 1) / len(sizes), f"Trying {counted(size, 'GPU')}")
            try:
                is_known = size == gpus and self.findings.best
                best = (self.findings if is_known else Search(self.job.on_gpus(size), self._probes, part).run(2)).best
            except InputError:  # The batch, or what is held, leaves no layout at this size.
                best = []
            progress.check()
            yield size, self._row(best[0], best[0]) if best else None

    def losers(self) -> Iterator[tuple[Layout, float, float, bool, str]]:
        """Every layout, the fastest first: its time, its memory, whether it was simulated, and why it lost."""
        job, findings = self.job, self.findings
        for estimate in findings.ranking.fastest_first():
            each = findings.simulation_of(estimate) or estimate
            needed = job.smallest.needed_for(round(each.peak_bytes))
            yield each.layout, each.makespan_us, needed, each is not estimate, self._why_lost(each, findings)

    def _why_lost(self, loser: Estimate | Simulated, findings: Findings) -> str:
        job, best = self.job, next(iter(findings.best), None)
        if not (loser.fits if isinstance(loser, Simulated) else loser.peak_bytes <= job.room(job.smallest)):
            return reasons.too_large(job, loser)
        return job.obstacle(loser.layout) or (reasons.slower(loser, best) if best and loser is not best else "")

    def _others(self, findings: Findings) -> Iterator[Loser]:
        """The fastest in each cell of a grid over the part of the plot that matters."""
        job, ranking = self.job, findings.ranking
        speed, peaks = ranking.makespan_us.min(initial=np.inf) / ranking.makespan_us, ranking.peak_bytes
        widest = PLOTTED_MEMORY * max(job.smallest.memory, peaks.min(initial=np.inf))
        rows = np.flatnonzero(peaks <= widest)
        rows = rows[speed[rows] >= PLOTTED_SPEED * speed[rows].max(initial=0)]
        rows = rows[np.argsort(-speed[rows], kind="stable")]
        cells = (peaks[rows] / widest * PLOT_CELLS).astype(int) * 2 * PLOT_CELLS + (speed[rows] * PLOT_CELLS).astype(
            int
        )
        for row in rows[np.unique(cells, return_index=True)[1]].tolist():
            each = ranking[row]
            rate = job.global_batch * job.model.sequence / each.makespan_us * 1e6
            text = f"{each.layout}, by its estimate, {self._why_lost(each, findings) or 'fits'}."
            yield Loser(rate, job.smallest.needed_for(round(each.peak_bytes)), text)

    def _global_batch(self) -> int:
        """A project that already has microbatches keeps its batch."""
        held, settings, project = self._held, self._given.settings, self._project
        if self.options.global_batch:
            return self.options.global_batch
        if {"data_parallel", "microbatches"} <= set(held):
            return int(held["data_parallel"] * held["microbatches"] * held.get("batch", 1))
        if settings.trains and settings.microbatches > 1:
            return project.dims["batch"] * settings.microbatches * settings.data_parallel
        batch = usual_global_batch(project)
        self._notes.append(f"assumed a global batch of {counted(batch, 'sequence')}; set it with --global-batch.")
        return batch

    def _objection(self, layout: Layout) -> str | None:
        framework = FRAMEWORKS.get(self.options.framework)
        objection = framework and framework.objection(replace(self._launch, layout=layout))
        return f"not for {framework.title}: {objection}" if framework and objection else None

    def _runs_in(self, layout: Layout) -> list[str]:
        launch = replace(self._launch, layout=layout)
        return [name for name, framework in FRAMEWORKS.items() if not framework.objection(launch)]

    def _is_launchable(self, layout: Layout) -> bool:
        return bool(self._runs_in(layout))

    @property
    def _with_held(self) -> str:
        framework = FRAMEWORKS.get(self.options.framework)
        return f" with {spell_held(self._held)}" * bool(self._held) + (f" for {framework.title}" if framework else "")

    def _answer(self, findings: Findings) -> Answer:
        job, best, peaks = self.job, findings.best[: self.options.top], findings.ranking.peak_bytes
        launchable = next((each for each in findings.best if self._is_launchable(each.layout)), None)
        if launchable and launchable not in best and len(best) > 1:
            best[-1] = launchable
        too_large, too_near = ((peaks > room).sum() for room in (job.smallest.usable_bytes, job.room(job.smallest)))
        lost = {OUT_OF_MEMORY: too_large, NO_HEADROOM: too_near - too_large, SLOWER: len(peaks) - too_near - len(best)}
        heading = (
            f"{self._launch.name} on {counted(job.gpus, 'GPU')} of {SIZE.format(job.smallest.memory)}, "
            f"{job.global_batch:,} × {job.model.sequence:,} tokens a step, {self.options.headroom:g}% headroom"
            f"{self._with_held and ','}{self._with_held}"
        )
        chosen = {name: getattr(self._project.settings, name) for name in ("train", "mixed_precision")}
        return Answer(
            heading,
            len(peaks),
            [self._row(each, best[0]) for each in best],
            flag_words({name: value for name, value in chosen.items() if value}),
            {reason: int(count) for reason, count in lost.items() if count > 0},
            notes=self._notes,
            memory_bytes=job.smallest.memory,
        )

    def _row(self, found: Simulated, best: Simulated) -> Row:
        layout = found.layout
        cells = {
            "Layout": layout.degrees,
            "Microbatches": f"{layout.microbatches} × {layout.batch}",
            "Schedule": layout.schedule,
            "ZeRO": f"{layout.zero}" + f" in {layout.shard_group}" * bool(layout.shard_group),
            "Recompute": layout.recompute and RECOMPUTE_TITLES[layout.recompute],
        }
        return Row(
            found.project,
            self._flags(layout),
            cells,
            layout.gpus,
            found.makespan_us,
            found.tokens_per_s,
            found.mfu,
            found.peak_bytes,
            found.needed_bytes,
            dict(zip(PARTS, found.parts_us, strict=True)),
            self._runs_in(layout),
            "" if found is best else f"It {reasons.slower(found, best)}.",
            {"layout": asdict(layout)},
            layout.layers * (layout.stages > 1),
        )

    def _flags(self, layout: Layout) -> list[str]:
        """Those that say nothing are left out, unless a saved project has another value."""
        saved, usual = self._given.settings, Layout()
        values = {
            name: getattr(layout, name)
            for name in SETTINGS
            if getattr(layout, name) != getattr(usual, name) or getattr(saved, name)
        }
        if "shard_group" in values:
            values["shard_group"] = layout.shard_group or layout.mesh.replicas().size
        always = {
            name: getattr(layout, name) for name in ("tensor_parallel", "stages", "data_parallel", "microbatches")
        }
        values = always | values | ({"sharded_optimizer": False} if saved.sharded_optimizer else {})
        if layout.stages > 1:
            values |= {"pipeline": layout.pipeline, "stage_layers": ",".join(map(str, layout.stage_layers))}
            values |= {"virtual_stages": layout.virtual_stages} if layout.virtual_stages > 1 else {}
        return ["--dim", f"batch={layout.batch}", *flag_words(values)]

    def _no_fit(self, findings: Findings) -> str:
        job = findings.job
        leanest = next(findings.usable(findings.ranking.smallest_first()), None)
        if leanest is None:
            return f"The fastest is {job.obstacle(next(findings.ranking.fastest_first()).layout)}"
        tried = min(findings.simulated, key=lambda each: each.peak_bytes, default=None)
        shown = tried if tried and leanest.peak_bytes <= job.room(job.smallest) else leanest
        return f"The leanest ({shown.layout}) {reasons.too_large(job, shown)}."

    def _alternatives(self, progress: Progress) -> Iterator[str]:
        """Each is simulated."""
        project, options, held = self._given, self.options, self._held
        options = replace(options, global_batch=self.job.global_batch)

        def fits(project: Project = project, options: LayoutOptions = options, held: Held = held) -> bool:
            progress.check(status="Nothing fits; trying what else would")
            other = TrainingSearch(project, options, held)
            probes = self._probes if project is self._given else other._probes
            return any_that_fits(other.job, probes, progress.part(1, 1, progress.status)) is not None

        freed = [name for name in held if fits(held={key: value for key, value in held.items() if key != name})]
        yield from (f"not holding {spell_held({name: held[name]})}" for name in freed)
        if len(held) > 1 and not freed and fits(held={}):
            yield f"not holding {spell_held(held)}"
        if options.framework and fits(options=replace(options, framework="")):
            yield "another framework"
        if options.headroom and fits(options=replace(options, headroom=0.0)):
            yield "less headroom (--headroom 0)"
        settings = self._project.settings
        if settings.mixed_precision and settings.gradient_precision in ("", "float32"):
            half = "float16" if settings.mixed_precision == "float16" else "bfloat16"
            if fits(replace(project, settings=replace(settings, gradient_precision=half))):  # type: ignore[arg-type]
                yield f"16-bit gradients (--gradient-precision {half})"
        sequence = project.dims["sequence"]
        shorter = [sequence >> shift for shift in range(1, 12) if sequence >> shift >= SHORTEST_SEQUENCE]
        if shorter and fits(with_dims(project, {"sequence": shorter[-1]}, [])):
            longest = next(each for each in shorter if fits(with_dims(project, {"sequence": each}, [])))
            yield f"a shorter sequence (--dim sequence={longest})"


def _model_of(project: Project) -> LanguageModel:
    source, sequence = config_of(project), project.dims["sequence"]
    model = language_model.architecture_of(source)
    short, kinds = language_model.one_layer_of_each_kind(model)

    @cache
    def short_graph(batch: int) -> Graph:
        return language_model.graph_of(source.name, short, batch, sequence)

    @cache
    def graph(batch: int) -> Graph:
        return graph_at(project, {"batch": batch}, [])

    experts = model.experts.count if model.experts and model.experts.layers else 0
    return LanguageModel(model.heads, model.kv_heads, experts, sequence, kinds, short_graph, graph)
