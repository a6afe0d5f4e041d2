"""The partition log as a table, a row for each partition."""

import csv
import io

from studio.formats.tables import as_text
from studio.model.result import Result

COLUMNS = (
    "name",
    "backend",
    "contexts",
    "input_bytes",
    "output_bytes",
    "weight_bytes",
    "memory_bytes",
    "logical_ids",
    "devices",
    "replication",
    "execution_units",
    "options",
    "ops",
    "time_us",
)


def dump(result: Result) -> bytes:
    """Logical IDs are positions in the cluster, as in a plan file."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for position, partition in enumerate(result.project.plan.partitions):
        figures, ops = result.placement.partitions[position], result.members[position]
        writer.writerow(
            (
                as_text(partition.name),
                as_text(figures.backend),
                result.project.settings.contexts,
                figures.input_bytes,
                figures.output_bytes,
                figures.weight_bytes,
                figures.memory_bytes,
                " ".join(map(str, figures.devices)),
                as_text(result.device_names(position)),
                partition.replication,
                partition.execution_units,
                as_text("; ".join(f"{key}={value}" for key, value in partition.options)),
                len(ops),
                round(float(result.source_time_us[ops].sum()), 6),
            )
        )
    return text.getvalue().encode("utf-8-sig")
