"""What the check for drift needs of a detector."""

from typing import Any, Protocol, TypeVar

import numpy as np

from qanom.detectors.rounds import Blocks
from qanom.kernels import QuantumKernel
from qanom.preprocessing import Encoding, ViewEncoding


class Watched(Protocol):
    kernel_: QuantumKernel
    encoding_: Encoding | ViewEncoding
    held_out_rows_: np.ndarray
    calibration_scores_: np.ndarray | None
    offset_: float
    false_alarm_rate: float | None
    # Its `Watch`, if it has one.
    _watch: Any

    @property
    def classical(self) -> bool: ...

    def _training_blocks(self, X: np.ndarray) -> Blocks: ...

    def _blocks_to_score(self, rows: np.ndarray) -> Blocks: ...

    def _stream(self, X: np.ndarray, n_replicates: int) -> np.ndarray: ...


Kind = TypeVar("Kind", bound=Watched)
