"""How a model is measured."""

from dataclasses import dataclass

from studio.model.options import Choice, Count, described
from studio.model.profile import AMPLE_SAMPLES, WARM_UP_SAMPLES

PROVIDERS = {"cpu": "CPU", "xnnpack": "Xnnpack", "cuda": "CUDA", "rocm": "ROCM"}
"""Those that run a model node by node, as the runtime spells them. The others compile it into a single node."""


@dataclass(frozen=True)
class MeasureOptions:
    threads: int = described(1, Count("Threads", "The threads that share an op: the cores that make one device.", 1024))
    runs: int = described(
        AMPLE_SAMPLES,
        Count("Runs", f"Profiled runs. Of {AMPLE_SAMPLES} or more, the first {WARM_UP_SAMPLES} only warm up.", 1000, 3),
    )
    provider: str = described("cpu", Choice("Provider", "ONNX Runtime's execution provider.", PROVIDERS))
    optimization: str = described(
        "all",
        Choice(
            "Optimization",
            "ONNX Runtime's graph optimization level. Choose the one that the model will be served with.",
            {"all": "All", "extended": "Extended", "basic": "Basic", "none": "None"},
        ),
    )
