"""PyTorch's runtimes cut only between modules: whether a plan does, and how to make it so."""

from studio.engine.module_cuts.device_map import device_map_obstacles
from studio.engine.module_cuts.obstacles import Obstacle
from studio.engine.module_cuts.snapping import snap_to_modules
from studio.engine.module_cuts.split_spec import split_spec_obstacles

__all__ = ["Obstacle", "device_map_obstacles", "snap_to_modules", "split_spec_obstacles"]
