"""A job as a Cirq sweep, and a sampler's results, checked, as shots."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from qanom.errors import BackendError
from qanom.records import MEASUREMENT_KEY, Job, Shots, outcome_dtype

if TYPE_CHECKING:
    import cirq


def sweep_of(symbols: Sequence[str], table: np.ndarray) -> cirq.Zip:
    import cirq

    return cirq.Zip(*map(cirq.Points, symbols, table.T.tolist()))


def read_shots(results: Sequence[cirq.Result], sweep: cirq.Zip, job: Job, lanes: int = 1) -> Shots:
    """Each result holds the circuits of `lanes` successive items under one setting."""
    results = list(results) if isinstance(results, Iterable) else []
    if len(results) != len(sweep):
        raise BackendError(
            f"The sampler returned {len(results)} results for {len(sweep)} circuits. "
            "Nothing of this job was kept."
        )
    (n_items, n_settings), width = job.shape, job.template.n_measured
    records = [
        _checked_bits(result, dict(asked), lanes * width)
        for result, asked in zip(results, sweep.param_tuples(), strict=True)
    ]
    counts = np.array([len(bits) for bits in records])
    dtype = outcome_dtype(width)
    place_values = (1 << np.arange(width, dtype=dtype))[::-1]
    data = np.zeros((len(records), lanes, counts.max()), dtype)
    for row, bits in zip(data, records, strict=True):
        row[:, : len(bits)] = (bits.reshape(-1, lanes, width).astype(dtype) @ place_values).T
    data = data.reshape(-1, n_settings, lanes, counts.max()).swapaxes(1, 2)
    return Shots(
        "outcomes",
        data.reshape(-1, n_settings, counts.max())[:n_items],
        np.repeat(counts.reshape(-1, n_settings), lanes, axis=0)[:n_items],
    )


def _checked_bits(result: cirq.Result, asked: dict, width: int) -> np.ndarray:
    try:
        bits = np.asarray(result.measurements[MEASUREMENT_KEY])
    except (AttributeError, KeyError, ValueError):
        raise BackendError(
            f"The sampler's result has no single measurement under the key {MEASUREMENT_KEY!r}."
        ) from None
    if bits.ndim != 2 or bits.shape[1] != width:
        raise BackendError(
            f"The sampler returned an array of shape {bits.shape}, not (shots, {width})."
        )
    if not len(bits):
        raise BackendError("The sampler returned no shots for a circuit.")
    if not ((bits == 0) | (bits == 1)).all():
        raise BackendError("The sampler returned outcomes other than 0 and 1.")
    # A service may echo the parameters as float32, or not at all.
    echoed = getattr(getattr(result, "params", None), "param_dict", {})
    for symbol, value in echoed.items():
        wanted = asked.get(str(symbol), value)
        if abs(value - wanted) > 1e-5 * (1 + abs(wanted)):
            raise BackendError(
                "The sampler returned its results in another order than the sweep's."
            )
    return bits
