"""The examples that ship with the product."""

from dataclasses import dataclass, replace

import numpy as np

from studio.engine.core.module_tree import layer_labels, layers
from studio.engine.optimize.job import PartitionOptions
from studio.formats.native.resources import RESOURCES
from studio.model.arrays import NONE
from studio.model.plan import Partition, Plan
from studio.model.project import Project
from studio.workflow.open.request import Request, assemble, gather, prepare

_FOLDER = RESOURCES / "examples"
DEFAULT_EXAMPLE = "GPT-2 on four CPU cores"
TRACE_EXAMPLE = "Traces of a slow DDP job"


@dataclass(frozen=True)
class Example:
    about: str
    hint: str
    """What to try first."""
    request: Request
    stage_starts: tuple[str, ...] = ()
    """The layer that begins each stage after the first, for a plan that leaves something to improve."""

    def open(self) -> Project:
        if not self.stage_starts:
            return assemble(gather(self.request)).project
        project, _ = prepare(gather(self.request), None, [])
        graph = project.graph
        codes = np.where(graph.constant, NONE, layers(graph).codes)
        starts = [(codes == layer_labels(graph).index(label)).argmax() for label in self.stage_starts]
        partitions = [Partition(f"p{at}", (device.id,)) for at, device in enumerate(project.cluster.devices)]
        return replace(project, plan=Plan.of(partitions, np.searchsorted(starts, np.arange(len(graph)), "right")))


EXAMPLES = {
    DEFAULT_EXAMPLE: Example(
        "Balance a pipeline, from a measured profile",
        "Drag h.11 from cpu3 onto cpu2. More under File › Open Example.",
        Request(
            files=[str(_FOLDER / "gpt2.onnx.gz"), str(_FOLDER / "gpt2.profile.json.gz")],
            devices="4xCPU-core",
            profile_device="CPU-core",
            dims={"batch": 1, "sequence": 128},
            settings={"microbatches": 6},
        ),
        ("h.4", "h.8", "h.11"),
    ),
    "GPT-2 MoE training step (Lancet)": Example(
        "Hide all-to-alls behind compute",
        "Press Optimize; Run Ablation shows what each step gains.",
        Request(
            files=["template:moe,layers=12,hidden=768,heads=16,sequence=512,batch=48,group=16"],
            settings={"order": "fifo", "microbatches": 1},
        ),
    ),
    "Transformer trained with 1F1B": Example(
        "Pipeline bubbles and peak memory",
        "Try another schedule or recomputation above, or click a memory track.",
        Request(
            files=["template:transformer"],
            devices="4xA100-80GB",
            settings={"train": True, "pipeline": "1f1b", "microbatches": 8},
        ),
    ),
    TRACE_EXAMPLE: Example(
        "Replay and what-ifs, on synthetic traces",
        "Its traces are synthetic. Try a what-if above.",
        Request(files=[str(_FOLDER / "synthetic-ddp")]),
    ),
    "Llama-3-70B on 64 H100s": Example(
        "Tensor, pipeline and data parallelism",
        "Drag layers.70 from stage 7 onto stage 6, or change the layout above.",
        Request(
            files=["template:llama-3-70b"],
            devices="64xH100",
            options=PartitionOptions(stages=8),
            settings={
                "train": True,
                "mixed_precision": "bfloat16",
                "tensor_parallel": 4,
                "sequence_parallel": True,
                "data_parallel": 2,
                "zero": 1,
                "microbatches": 32,
                "fused_loss": False,
            },
        ),
        tuple(f"layers.{first}" for first in range(10, 80, 10)),
    ),
    "Llama-3-70B served on one card": Example(
        "4-bit weights on an RTX 4090 and the host",
        "Drag layers.40 from cpu onto rtx4090, and watch tokens/s.",
        Request(
            files=["template:llama-3-70b"],
            devices="1xRTX-4090+CPU",
            settings={"serve": True, "weight_precision": "int4", "prompt_tokens": 32, "engine": "none"},
        ),
        ("layers.40",),
    ),
}
