"""One collective, or one send with its receive, as it is seen from several ranks."""

from collections.abc import Sequence

from studio.model import kinds
from studio.model.builder import Op, Wait

MEETING = "meeting"
"""The attribute that the members share."""
ARRIVAL_SUFFIX = ":wait"


def meet(identity: str, members: Sequence[Op]) -> list[Op]:
    """Change the members, one for each rank, so that they start together once all have arrived.

    Returns an arrival op for each, to be put into the graph just ahead of it. The arrival takes over the member's
    prerequisites, and on a timeline it lasts for as long as its rank waits for the others.
    """
    arrivals = []
    for member in members:
        member.stream = member.stream or "collective"
        arrival = Op(member.name + ARRIVAL_SUFFIX, kinds.ARRIVAL, member.inputs, module=member.module, flops=0.0)
        arrival.time_us, arrival.stream, arrival.waits = 0.0, member.stream, member.waits
        arrivals.append(arrival)
        member.attributes = {**(member.attributes or {}), MEETING: identity}
        # Going by the first member's start takes an edge for each rank, not one for each pair of ranks.
        member.waits = [Wait(arrival.name), Wait(members[0].name, from_start=True)]
    members[0].waits = [Wait(arrival.name) for arrival in arrivals]
    return arrivals
