"""Remarks on an edit that did less than the user would expect."""

from collections.abc import Iterator

import numpy as np

from studio.model.result import Result
from studio.model.timeline import TimeSource


def ignored_speeds(result: Result, previous: Result | None) -> Iterator[str]:
    """Making a device faster must never silently do nothing."""
    if previous is None:
        return
    old = {device.id: device.speed for device in previous.project.cluster.devices}
    devices = result.project.cluster.devices
    changed = [position for position, device in enumerate(devices) if old.get(device.id, device.speed) != device.speed]
    if not changed:
        return
    profile, old_profile = result.project.profile, previous.project.profile
    if profile and profile.device and old_profile and not old_profile.device:
        yield f"The profile is now tied to {profile.device.name} as it was, so that its times follow a device's speed."
    if not np.array_equal(result.op_time_us, previous.op_time_us):
        return
    tasks = result.timeline.tasks
    sources = tasks.time_source[np.isin(tasks.device, changed) & (tasks.tensor < 0) & (tasks.duration > 0)]
    name = devices[changed[0]].name
    if not len(sources):
        yield f"No time changed, since nothing runs on {name}."
    elif result.project.settings.times == "measured" and (sources == TimeSource.MEASURED).any():
        yield "No time changed: measured times are used as they are. Set Op times to Scaled to follow a device's speed."
    elif (sources == TimeSource.STATED).any():
        yield "No time changed: the graph states its op times, and they hold at any speed."
    else:
        yield f"No time changed: that rate does not bound any op on {name}."
