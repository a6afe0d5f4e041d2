"""What a result's times rest on, the error seen for that kind of estimate, and where it leaves what was validated."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from studio.engine.core.memo import per_graph
from studio.engine.cost.op_times import costs
from studio.engine.cost.roofline import matmul_parts
from studio.engine.passes.precision import working_graph
from studio.formats.models import hf_config
from studio.model import kinds
from studio.model.arrays import Flags, Floats
from studio.model.cluster import Speed
from studio.model.errors import listing
from studio.model.fitted import Fit, KernelModel, StepFit
from studio.model.graph import Graph
from studio.model.result import Result
from studio.model.serving import ENGINES, Served
from studio.model.settings import ENGINE_TITLES
from studio.model.timeline import TimeSource
from studio.model.units import BITS, TIME

NOTABLE_SHARE = 0.1
"""Of the op time. What takes less is not mentioned."""
MOST_VALIDATED_GPUS = 3072
SERVED_ON, MOST_VALIDATED_BATCH, MOST_VALIDATED_CONTEXT = ("A100", "H100", "H200"), 64, 4096
"""Of the published batches. The H200 is the H100's chip."""
SHORT_KERNEL_US = 25.0
"""A Python host needs about this long to launch one."""
_PART_TITLES = {
    "matmul": "matmuls",
    "matmul8": "8-bit matmuls",
    "matmul32": "float32 matmuls",
    "attention": "attention",
    "elementwise": "elementwise ops",
}
_GIVEN = {
    TimeSource.MEASURED: ("Profiled", "The times are a profile's, as measured."),
    TimeSource.SCALED: ("Scaled profile", "The times are measured ones, scaled by estimates."),
    TimeSource.STATED: ("Stated times", "The times are those that the input states."),
}
_SHARED_CPU = " Busy cores of one CPU slow each other: balanced pipelines on two have had up to 25% less throughput."


@dataclass(frozen=True)
class Trust:
    basis: str
    """In a word or two."""
    detail: str
    """In whole sentences."""
    error: float | None = None
    """The relative error that was seen for this kind of estimate, on measurements left out of the fitting."""
    outside: tuple[str, ...] = ()
    """What in this result was never validated."""

    @property
    def brief(self) -> str:
        """For beside a figure."""
        seen = "" if self.error is None else f" ±{self.error:.0%}"
        return f"{self.basis}, not validated" if self.outside else self.basis + seen

    @property
    def text(self) -> str:
        return self.detail + f" Not validated: {'; '.join(self.outside)}." * bool(self.outside)

    def as_json(self) -> dict[str, Any]:
        return {"basis": self.basis, "text": self.text, "error": self.error, "outside": list(self.outside)}


def trust(result: Result) -> Trust:
    """It takes no simulation, so it can follow a drag."""
    project, settings = result.project, result.project.settings
    if project.recording:
        if project.is_as_recorded:
            return Trust("Recorded", "The times are the trace's own.")
        return Trust("Replayed", "The trace's own kernel times, simulated again.")
    found = _of_op_times(result)
    if not settings.measured_step:
        return found
    step = _step_fit(result)
    error = step.anchored_error if step and step.measured_on else None
    seen = f" Other layouts of a published model then erred by {error:.0%}." if error else ""
    return Trust(
        "Anchored",
        f"All times are multiplied by {settings.correction:.3g}, to match a measured step of "
        f"{TIME.format(settings.measured_step)}.{seen}",
        error,
        found.outside,
    )


def _of_op_times(result: Result) -> Trust:
    totals = np.bincount(result.op_time_source, result.op_time_us, len(TimeSource))
    estimated = totals[TimeSource.ESTIMATED :].sum() / (totals.sum() or 1)
    if totals.any() and estimated < 0.5:
        basis, detail = _GIVEN[TimeSource(int(totals[: TimeSource.ESTIMATED].argmax()))]
        detail += f" {estimated:.0%} of the time is estimated." * bool(estimated >= NOTABLE_SHARE)
        return Trust(basis, detail + _SHARED_CPU * _has_cores_side_by_side(result))
    share = result.op_time_us * (result.op_time_source >= TimeSource.ESTIMATED) / (totals.sum() or 1)
    fits, outside = _kernel_fits(result, share)
    if not fits:
        return Trust("Roofline", "Estimated from the devices' peak rates alone.", None, tuple(outside))
    outside += _unvalidated(result, share)
    if result.served and (missed := ENGINES[engine := result.project.settings.engine].error):
        outside += _unlike_published_batches(result, result.served)
        detail = (
            f"Estimated by kernel models, with overheads fitted to {ENGINE_TITLES[engine]} as of 2024, which missed "
            f"published batches of other models by {missed:.0%} at the median."
        )
        return Trust("Estimated", detail, missed, tuple(dict.fromkeys(outside)))
    if (step := _step_fit(result)) and step.measured_on:
        outside += _unlike_published_runs(result, step)
        detail = f"Estimated by kernel models, which missed published training steps by {step.error:.0%} on average."
        return Trust("Estimated", detail, step.error, tuple(dict.fromkeys(outside)))
    measured = [(fit.error, weight) for fit, weight in fits if fit.measured_on and weight]
    error = (
        float(np.average([each for each, _ in measured], weights=[each for _, each in measured])) if measured else None
    )
    seen = f", which missed measured kernels by {error:.0%} at the median" if error else ""
    detail = f"Estimated by kernel models{seen}. Whole runs of this kind were not compared with measurements."
    return Trust("Kernel model", detail, error, tuple(dict.fromkeys(outside)))


def _has_cores_side_by_side(result: Result) -> bool:
    profile, cores = result.project.profile, sum(each.backend == "CPU" for each in result.computing_devices)
    return bool(profile and profile.is_of_cpu) and cores > 1


def _models(result: Result) -> list[KernelModel | None]:
    devices = result.project.cluster.devices
    return list(dict.fromkeys(devices[each.devices[0]].speed.kernels for each in result.placement.partitions))


def _step_fit(result: Result) -> StepFit | None:
    """If it is the kind of job that the published steps are: a language model, trained in mixed precision."""
    project, first = result.project, _models(result)[0]
    is_language_model = project.source and project.source.format == hf_config.FORMAT
    is_alike = is_language_model and project.settings.trains and project.settings.mixed_precision
    return first.step if first and is_alike else None


@per_graph
def _ops_by_part(graph: Graph, speed: Speed) -> dict[str, Flags]:
    attends, multiplies = graph.kinds.among(kinds.ATTENTIONS), graph.kinds.among(kinds.MATMUL_KINDS)
    matmuls = {part: flags & multiplies & ~attends for part, flags in matmul_parts(graph, speed).items()}
    return {**matmuls, "attention": attends, "elementwise": ~multiplies & ~graph.is_collective}


def _kernel_fits(result: Result, share: Floats) -> tuple[list[tuple[Fit, float]], list[str]]:
    """The fits that the estimates use, each with its share of the time; and those that are not the device's own."""
    project, placement = result.project, result.placement
    table = costs(working_graph(project), project)
    row = table.type_of[[each.devices[0] for each in placement.partitions]][placement.partition_of]
    fits: list[tuple[Fit, float]] = []
    outside = []
    for number in np.unique(row).tolist():
        speed, own = table.speeds[number], share * (row == number)
        if (model := speed.kernels) is None:
            name = project.cluster.devices[int(np.argmax(table.type_of == number))].name
            outside += [f"{name} has no kernel model"] * bool(own.sum() >= NOTABLE_SHARE)
            continue
        borrowed: dict[str, list[str]] = {}
        for part, ops in _ops_by_part(result.graph, speed).items():
            fit, weight = getattr(model, part), float(own[ops].sum())
            fits.append((fit, weight))
            if weight >= NOTABLE_SHARE and not _is_same_chip(fit.measured_on, model.name):
                borrowed.setdefault(fit.measured_on, []).append(_PART_TITLES[part])
        outside += (
            f"the {model.name}'s times for {listing(parts)} are " + (f"borrowed from the {gpu}" if gpu else "assumed")
            for gpu, parts in borrowed.items()
        )
    if fits and (fabric := project.cluster.fabric):
        fits.append((fabric, float(share[result.graph.is_collective].sum())))
    return fits, outside


def _is_same_chip(one: str, other: str) -> bool:
    """`A100-40GB` and `A100-80GB-PCIe` differ only in rates that the model takes from the device."""
    return bool(one) and (one == other or (one.partition("-")[0] == other.partition("-")[0] != "RTX"))


def _unvalidated(result: Result, share: Floats) -> Iterator[str]:
    graph, fabric = result.graph, result.project.cluster.fabric
    if graph.kinds.among(kinds.EXPERTS).any() or any(".experts" in path for path in graph.modules.names):
        yield "mixtures of experts"
    if share[graph.kinds.among(kinds.CONVOLUTIONS | kinds.RECURRENCES)].sum() >= NOTABLE_SHARE:
        yield "convolutions and RNNs, which are timed as matmuls"
    if result.exposed_comm_us >= NOTABLE_SHARE * result.makespan_us and share[graph.is_collective].any():
        if not fabric or not fabric.measured_on:
            yield "collectives on this link, whose efficiency is assumed"
        elif fabric.topology == "pcie":
            yield "collectives on PCIe, which differ widely between machines"


def _unlike_published_runs(result: Result, step: StepFit) -> Iterator[str]:
    settings, graph = result.project.settings, result.graph
    for model in filter(None, _models(result)):
        if not any(_is_same_chip(gpu, model.name) for gpu in step.measured_on.split(", ")):
            yield f"whole steps on the {model.name}"
    if len(result.devices) * settings.mesh.width > MOST_VALIDATED_GPUS:
        yield f"more than {MOST_VALIDATED_GPUS:,} GPUs"
    kernels_us = result.op_time_us[(result.op_time_us > 0) & ~graph.is_collective]
    if len(kernels_us) and kernels_us.mean() < SHORT_KERNEL_US:
        yield f"kernels of only {TIME.format(kernels_us.mean())} on average, which the host may launch too slowly"


def _unlike_published_batches(result: Result, served: Served) -> Iterator[str]:
    graph, settings = result.graph, result.project.settings
    for model in filter(None, _models(result)):
        if not any(_is_same_chip(gpu, model.name) for gpu in SERVED_ON):
            yield f"serving on the {model.name}"
    if any(BITS[graph.tensors.dtypes.names[code]] < 16 for code in np.unique(graph.tensors.dtypes.codes).tolist()):
        yield "quantized weights or cache, which are timed by their bytes"
    if len({each.devices for each in result.placement.partitions}) > 1 or settings.microbatches > 1:
        yield "serving through a pipeline"
    if served.batch.requests > MOST_VALIDATED_BATCH:
        yield f"batches over {MOST_VALIDATED_BATCH}"
    if served.batch.context > MOST_VALIDATED_CONTEXT:
        yield f"contexts over {MOST_VALIDATED_CONTEXT:,} tokens"
