"""One small file of each of our text formats; they fit together."""

import json

GRAPH = {
    "format": "studio-graph",
    "version": 1,
    "tensors": {
        "x": {"shape": ["batch", 32], "role": "input"},
        "w": {"shape": [32, 16], "role": "weight"},
        "h": {"shape": ["batch", 16]},
        "y": {"shape": ["batch", 16], "role": "output"},
    },
    "ops": [
        {"name": "fc", "kind": "MatMul", "inputs": ["x", "w"], "outputs": ["h"], "module": "café"},
        {"name": "act", "kind": "Relu", "inputs": ["h"], "outputs": ["y"], "time_us": 2.5},
    ],
}
PLAN = {
    "format": "studio-plan",
    "version": 1,
    "partitions": [{"name": "front", "devices": [1], "ops": ["fc"]}, {"name": "back", "devices": [0]}],
}
DEVICES = """\
devices:
  - name: gpu
    count: 2
    backend: CUDA
    memory: 80 GiB
    compute: 19.5 TFLOP/s
    dram_bandwidth: 2039 GB/s
link: {bandwidth: 64 MB/s, latency: 5 us}
"""
OP_TIMES = "op,time_us\nfc,1200.5\nact,30.25\n"


def write(folder, content, name="file"):
    """Bytes and text as they are, and anything else as JSON."""
    text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1, ensure_ascii=False)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def write_samples(folder):
    """Their paths as text: the graph, the devices, the plan and the op times."""
    files = {"model.json": GRAPH, "devices.yaml": DEVICES, "plan.json": PLAN, "times.csv": OP_TIMES}
    return [str(write(folder, content, name)) for name, content in files.items()]
