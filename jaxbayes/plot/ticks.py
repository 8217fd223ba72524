"""Short tick labels for any units. Importing this module imports matplotlib."""

import math
import re
from typing import Any

import numpy as np
from matplotlib.ticker import Formatter


class ShortTicks(Formatter):
    """Moves the ticks' common offset and power of ten into the axis label, at each drawing.

    matplotlib puts them in a corner, where they collide in a grid of panels and are easy to miss.
    The data keep their own coordinates, so more can be drawn on the same axes.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.offset, self.exponent, self.decimals = 0.0, 0, 0
        self.name = self.written = ""

    def set_locs(self, locs: Any) -> None:
        if len(locs) < 2:
            return
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        step = abs(locs[1] - locs[0])
        place = _magnitude(step)
        self.offset, digits = 0.0, -_magnitude(high - low) - 1
        if max(abs(low), abs(high)) >= 1e4 * 10.0**place and low * high > 0:
            self.offset = round((low + high) / 2, digits)
        lead = _magnitude(max(abs(low - self.offset), abs(high - self.offset)))
        self.exponent = 0 if place >= -2 and lead < 4 else lead
        self.decimals = max(self.exponent - place, 0)
        if not np.allclose(step / 10.0**place, round(step / 10.0**place), rtol=1e-3):
            self.decimals += 1

        # A label that isn't the last one written here is the user's new name for the axis.
        if axis.get_label_text() != self.written:
            self.name = axis.get_label_text()
        label = self.name
        if self.offset:
            label = self._joined(
                label, f"${'-' if self.offset > 0 else '+'}$ {abs(self.offset):.15g}"
            )
        if self.exponent:
            label = f"({label})" if self.offset else label
            label = self._joined(label, f"/ $10^{{{self.exponent}}}$")
        axis.label.set_text(label)
        self.written = label

    def _joined(self, label: str, suffix: str) -> str:
        """The suffix goes on a new line if the letters that show would pass `width`."""
        line = label.rpartition("\n")[2] + suffix
        shown = re.sub(r"\\[a-zA-Z]+|[\\${}^]", "", line)
        return label + ("\n" if len(shown) > self.width else " ") + suffix

    def __call__(self, x: float, pos: Any = None) -> str:
        return self.fix_minus(f"{(x - self.offset) / 10.0**self.exponent:z.{self.decimals}f}")

    def format_data_short(self, value: float) -> str:
        return f"{value:.12g}"


def _magnitude(x: float) -> int:
    """The power of ten of the leading digit, where 0.9999 counts as 1."""
    return math.floor(math.log10(x) + 1e-3)
