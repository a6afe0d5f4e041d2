"""The options of the strategies. Each strategy's entry in the table says which it reads."""

from dataclasses import dataclass
from typing import Literal

from studio.model.options import Choice, Count, Number, Size, Switch, described

Objective = Literal["throughput", "latency"]


@dataclass(frozen=True)
class PartitionOptions:
    stages: int | None = described(None, Count("Devices", "How many devices to spread over.", blank="all"))
    saturate: bool = described(False, Switch("Saturate the host", "Copy the partitions onto idle devices."))
    replication: int = described(1, Count("Replication", "Copies of each partition on its device.", most=1024))

    load_balance: bool = described(True, Switch("Balance the load", "Balance time, and not just memory."))
    use_sparse: bool = described(False, Switch("Use the sparse flow", "Spread the embedding tables."))
    use_quantization: bool = described(
        False, Switch("Use the quantization flow", "Cut by backend, and run every piece on the CPU.")
    )

    table_budget: int | None = described(
        None, Size("Tables per card", "Memory for tables on each card.", blank="what the dense part leaves")
    )
    balance_by_cost: bool = described(
        False, Switch("Balance by cost", "Weigh each table by the time of its lookups, rather than count it.")
    )
    pair_layer_norm: bool = described(
        False,
        Switch("Keep LayerNorm with its table", "Keep a LayerNorm with the lookup before it, as a Clip always is."),
    )
    concat: bool = described(
        False, Switch("Concat at the boundary", "Send each card's results as one tensor, and split it on arrival.")
    )
    sparse_units: int = described(1, Count("Units for tables", "The execution-unit hint of each table partition."))
    dense_units: int = described(1, Count("Units for the rest", "The execution-unit hint of the dense partition."))

    virtual_stages: int = described(
        1, Count("Stages per device", "Partitions on each device, dealt out in turn, as interleaving needs.", 64)
    )

    objective: Objective = described(
        "throughput",
        Choice(
            "Objective",
            "What to make least: for throughput, the busiest stream's load; for latency, the time until all is done.",
            {"throughput": "Throughput", "latency": "Latency"},
        ),
    )
    contiguous: bool = described(False, Switch("One partition per device", "Search among plain pipelines only."))
    between_modules: bool = described(
        False, Switch("Cut only between modules", "Keep each layer whole, so that the plan can be exported to PyTorch.")
    )
    budget: float = described(5.0, Number("Seconds", "How long to search.", 0.0, 86400.0, "seconds"))
    seed: int = described(0, Count("Seed", "The seed of the search's random choices.", 2**31 - 1, 0))
    rounds: int | None = described(
        None,
        Count(
            "Rounds", "Search for this many iterations in place of a time; it then repeats exactly.", blank="by time"
        ),
    )
