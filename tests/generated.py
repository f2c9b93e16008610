"""Columns of the kinds that real tables have, for property-based tests."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from qanom.core.plugins import registered
from qanom.detectors import Detector

DETECTORS = [n for n, kind in registered(Detector).items() if kind.__module__.startswith("qanom.")]
COLUMNS = {
    "normal": lambda rng, n: rng.normal(20, 3, n),
    "modes": lambda rng, n: rng.normal(100 * (rng.random(n) < 0.2), 0.5),
    "heavy": lambda rng, n: rng.standard_t(2, n),
    "counts": lambda rng, n: rng.poisson(3, n),
    "sparse": lambda rng, n: rng.exponential(5, n) * (rng.random(n) < 0.1),
    "constant": lambda rng, n: np.full(n, 7.5),
}


@dataclass(frozen=True)
class Source:
    """Draws independent rows. The first column is always normal."""

    kinds: tuple[str, ...]
    width: int
    seed: int

    def rows(self, rng, count):
        return np.column_stack([COLUMNS[self.kind(j)](rng, count) for j in range(self.width)])

    def kind(self, column):
        return self.kinds[(column - 1) % len(self.kinds)] if column else "normal"


sources = st.builds(
    Source,
    st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=5).map(tuple),
    st.sampled_from([6, 3, 1, 30, 2, 500]),
    st.integers(0, 2**16),
)
