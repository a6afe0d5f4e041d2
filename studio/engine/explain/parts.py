"""What a stretch of time is put down to."""

from enum import IntEnum

import numpy as np

from studio.model.timeline import Activity


class Part(IntEnum):
    COMPUTE = 0
    TRANSFER = 1
    COLLECTIVE = 2
    PIPELINE = 3
    """Another device has yet to compute what this one needs."""
    PEER = 4
    """Another rank has yet to arrive at a collective."""
    HOST = 5
    COPY = 6
    DELAY = 7
    LATENCY = 8
    """Between one task's end and the start of the one that waited for it."""
    EARLIER = 9
    """Work of a step before the one that is shown."""
    UNUSED = 10


_PARTS = {
    Activity.COMPUTE: Part.COMPUTE,
    Activity.TRANSFER: Part.TRANSFER,
    Activity.COLLECTIVE: Part.COLLECTIVE,
    Activity.WAITING: Part.PEER,
    Activity.COPY: Part.COPY,
    Activity.HOST: Part.HOST,
    Activity.DELAY: Part.DELAY,
}
PART_OF_ACTIVITY = np.array([_PARTS[activity] for activity in Activity], np.int64)
