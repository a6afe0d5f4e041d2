"""The examples that ship with the product."""

from studio.formats.resources import RESOURCES
from studio.workflow.opening import Request

_FOLDER = RESOURCES / "examples"

DEFAULT_EXAMPLE = "GPT-2 on four CPU cores"
EXAMPLES = {
    DEFAULT_EXAMPLE: Request(
        files=[str(_FOLDER / "gpt2.onnx.gz"), str(_FOLDER / "gpt2.profile.json.gz")],
        devices="4xCPU-core",
        profile_device="CPU-core",
        dims={"batch": 1, "sequence": 128},
        settings={"microbatches": 6},
    ),
    "GPT-2 MoE training step (Lancet)": Request(
        files=["template:moe,layers=12,hidden=768,heads=16,sequence=512,batch=48,group=16"],
        settings={"order": "fifo", "microbatches": 1},
    ),
}
