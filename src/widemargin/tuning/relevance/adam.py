"""Adam's method (Kingma and Ba, 2015), climbing a likelihood under a normal prior."""

import numpy as np

# Short memories, since there are only a few dozen steps.
MOMENTUM, MEMORY = 0.7, 0.9
POOLED = 0.5  # This share of a step's divisor is common to the array, so that a faint slope moves less.


class Parameter:
    """An array whose prior has its start as the mean, and this precision."""

    def __init__(self, start: np.ndarray, precision: float) -> None:
        self.start = self.value = start
        self.precision = precision
        self.mean = self.square = np.zeros(start.shape)

    def climb(self, slope: np.ndarray, rate: float, step: int) -> None:
        """`slope` is the log likelihood's, and `step` counts from 1."""
        if not slope.size:
            return
        slope = slope - self.precision * (self.value - self.start)
        square = POOLED * np.mean(slope**2) + (1 - POOLED) * slope**2
        self.mean = MOMENTUM * self.mean + (1 - MOMENTUM) * slope
        self.square = MEMORY * self.square + (1 - MEMORY) * square
        spread = np.sqrt(self.square / (1 - MEMORY**step)) + 1e-9
        self.value = self.value + rate * self.mean / (1 - MOMENTUM**step) / spread
