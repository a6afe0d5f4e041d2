"""Run all benchmarks, or the named ones. The exit status is 1 if a target is missed."""

import argparse
import os
import platform
import sys
from importlib import import_module

BENCHMARKS = {
    "kernel": "benchmarks.simulator:kernel_against_peers",
    "evaluate": "benchmarks.simulator:whole_evaluate",
    "mesh": "benchmarks.meshes:layouts",
    "planner": "benchmarks.planner:llama_on_1024",
    "serving": "benchmarks.serving:edits",
    "flows": "benchmarks.flows:flows_at_scale",
    "rounds": "benchmarks.flows:search_at_scale",
    "dp": "benchmarks.scheduling:dynamic_programming",
    "search": "benchmarks.search:large_graph",
    "trace": "benchmarks.traces:loading",
    "predictions": "benchmarks.predictions:throughput",
    "training": "benchmarks.training:closed_loop",
    "pt2": "benchmarks.programs:opening",
    "readers": "benchmarks.readers:growth",
    "import": "benchmarks.readers:large_graphs",
    "memory": "benchmarks.memory:peak_memory",
    "explain": "benchmarks.explaining:at_a_million",
    "images": "benchmarks.images:a_million_tasks",
    "edit": "benchmarks.window:edit_to_frame",
    "stall": "benchmarks.stalls:longest_stalls",
    "layout": "benchmarks.layout:by_size",
    "drop": "benchmarks.window:drop_to_frame",
    "frame": "benchmarks.timeline:pan_and_zoom",
    "start": "benchmarks.first_minute:start_up",
}
"""Functions that yield `Comparison`s. They are imported only when run, so that none slows another's start."""

ON_A_FOLDER = {
    "accuracy": "benchmarks.accuracy",
    "fit": "benchmarks.fit",
    "engines": "benchmarks.engines",
    "regret": "benchmarks.planner",
}
"""These take a folder of measurements, and flags of their own."""


def main():
    if sys.argv[1:2] and sys.argv[1] in ON_A_FOLDER:
        return import_module(ON_A_FOLDER[sys.argv[1]]).main(sys.argv[2:])
    epilog = f"These take a folder of measurements: {', '.join(ON_A_FOLDER)}."
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=epilog)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark '{unknown[0]}'; choose from {', '.join(BENCHMARKS)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    all_met = True
    for name in names:
        module, function = BENCHMARKS[name].split(":")
        for comparison in getattr(import_module(module), function)():
            print(comparison, flush=True)
            all_met &= comparison.met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
