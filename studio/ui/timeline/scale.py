"""Time against pixels, and the ruler's ticks."""

import math
from dataclasses import dataclass
from typing import TypeVar

from studio.model.arrays import Floats
from studio.model.units import TIME

Place = TypeVar("Place", float, Floats)

TICK_SPACING = 90


@dataclass(frozen=True)
class TimeScale:
    start: float
    end: float
    left: float
    width: float

    @property
    def us_per_pixel(self) -> float:
        return (self.end - self.start) / self.width

    def x(self, time_us: Place) -> Place:
        return self.left + (time_us - self.start) / self.us_per_pixel

    def time(self, x: float) -> float:
        return self.start + (x - self.left) * self.us_per_pixel

    def label(self, time_us: float) -> str:
        """As exact as a pixel."""
        unit, size = TIME.unit_for(self.end / 3)
        return f"{time_us / size:,.{max(0, math.ceil(-math.log10(self.us_per_pixel / size)))}f} {unit}"

    def ticks(self) -> list[tuple[float, str]]:
        """Round times in one unit, with just the decimals that tell them apart."""
        unit, size = TIME.unit_for(self.end / 3)
        digits = math.log10(max(self.end / (self.end - self.start), 1.0))
        least = self.us_per_pixel * (TICK_SPACING + 7 * digits)  # Labels grow longer as the zoom deepens.
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        decimals = max(0, math.ceil(-math.log10(step / size) - 1e-9))
        steps = range(math.ceil(max(self.start, 0.0) / step), math.floor(self.end / step) + 1)
        return [(count * step, f"{count * step / size:,.{decimals}f} {unit}" if count else "0") for count in steps]
