"""Overlaps from randomized-measurement shots that were taken elsewhere."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from qanom.errors import QanomError
from qanom.kernels import as_dataset
from qanom.measurements.packed import checked_qubits
from qanom.mitigation import choose_mitigations
from qanom.protocols import RandomizedMeasurements
from qanom.protocols.randomized.protocol import check_overlap_width
from qanom.records import Estimate
from qanom.shots import Measurements
from qanom.shots.arrays import from_outcomes
from qanom.shots.given import estimate_from
from qanom.shots.products import OVERLAP, as_tomography, mean_products
from qanom.shots.schemes import idle_qubits, scheme_of

if TYPE_CHECKING:
    import xarray

log = logging.getLogger("qanom")

# The chance that sound shots are refused for their purity.
_FALSE_REFUSALS = 1e-5
_DOUBTFUL_PURITY = 1.25


def estimate_overlaps(
    outcomes: Any,
    n_qubits: int,
    *,
    bit_order: str = "big",
    qubits: Sequence[int] | None = None,
    mitigation: str = "none",
) -> xarray.Dataset:
    """tr(ρᵢ ρⱼ) between all points, with unbiased purities on the diagonal.

    Args:
        outcomes: Integers (point, setting, shot), or bits (point, setting, shot, qubit). Every
            point was measured under the same settings, in the same order, and the settings were
            drawn independently.
        n_qubits: Bits in an outcome.
        bit_order: "big" if qubit 0 is the most significant bit, as in Cirq, or "little".
        qubits: A subset of the qubits, for the overlaps of their reduced states.
        mitigation: "purity" divides by √(Pᵢ Pⱼ).

    Returns:
        `value` and `stderr` (row, column), and `purity` and `purity_stderr` (row).

    Raises:
        QanomError: Also if the shots give a purity that no state has.

    Example:
        >>> mixed = np.random.RandomState(0).randint(0, 4, (1, 50, 200))
        >>> estimate_overlaps(mixed, n_qubits=2)["purity"].values.round(2)
        array([0.25])
    """
    shots = from_outcomes(outcomes, n_qubits, bit_order=bit_order)
    return as_dataset(overlaps_of(shots, qubits=qubits, mitigation=mitigation))


def overlaps_of(
    shots: Measurements,
    *,
    qubits: Sequence[int] | None = None,
    mitigation: str = "none",
    checked: bool = True,
    **reading: Any,
) -> Estimate:
    """The kernel between all points. `reading` has `RandomizedMeasurements`' estimator and gamma.

    Settings that are not known are taken to be random. Unless `checked` is False, shots that no
    state could have given are refused.
    """
    chosen = sorted(checked_qubits(qubits, shots.n_qubits))
    shots = shots.subset(chosen).in_pauli_bases()
    # The protocol must know that these states are reduced, since they are then not pure.
    subset = None if qubits is None else range(len(chosen))
    check_overlap_width(shots.n_qubits)
    protocol = RandomizedMeasurements(shots.n_settings, design="haar", qubits=subset, **reading)
    mitigations = choose_mitigations(mitigation, protocol)
    if not _suits(protocol.estimator, shots):
        return _from_products(shots, "purity" in mitigations)
    if shots.n_settings == 1:
        raise QanomError("One setting shows no overlap. Take the kernel of marginals.")
    protocol.check()
    estimate = estimate_from(shots, protocol, mitigations)
    if checked and (idle := idle_qubits(shots)):
        named = ", ".join(str(chosen[place]) for place in idle)
        raise QanomError(
            f"Qubit {named} gave one result under every setting, so it was not measured in random "
            "bases. Take a subset of the qubits without it."
        )
    if checked and estimate.purity:
        _check_purities(*estimate.purity(), shots.n_settings)
    return estimate


def _suits(estimator: str, shots: Measurements) -> bool:
    """Whether that estimator of `RandomizedMeasurements` is unbiased under these settings."""
    if not shots.shares_settings or shots.counts.min() < 2:
        if estimator == "projected":
            raise QanomError("For shadows, take --kernel marginals --locality 1 in its place.")
        return False
    if (axes := shots.axes) is None or estimator == "projected":
        return True
    if (scheme := scheme_of([axes])) != "even":
        return scheme == "random"
    # An array in a random frame, such as qanom's own, leaves each setting uniformly random.
    return estimator == "cross" and shots.bases is None and as_tomography(shots) is None


def _from_products(shots: Measurements, normalised: bool) -> Estimate:
    """For shadows and tomography."""
    products, every = mean_products(shots, shots, OVERLAP), np.arange(len(shots))
    blocks = products.normalised(shots.n_qubits) if normalised else products.between
    blocks[:, every, every] = 1 if normalised else products.rows
    # A replicate holds the noise of the rows. That of the columns is its mirror image.
    value, steps = blocks[0], blocks[1:] - blocks[0]
    steps = steps + steps.mT * (every[:, None] != every)
    return Estimate(
        value,
        lambda: steps.std(axis=0),
        lambda rng: cycle(value + steps),
        lambda: (products.columns, products.rows[1:].std(axis=0)),
    )


def _check_purities(purity: np.ndarray, stderr: np.ndarray, n_settings: int) -> None:
    """An unbiased estimate may pass 1, but only by its noise."""
    errors = -stdtrit(max(n_settings - 1, 1), _FALSE_REFUSALS / len(purity))
    impossible = purity - errors * stderr > 1 + 1e-9
    point = int(np.argmax(impossible if impossible.any() else purity))
    found = f"Point {point} has the purity {purity[point]:.3g} ± {stderr[point]:.2g}, above 1"
    causes = "a bit is in the outcomes twice, or the bases were not random for every qubit"
    if impossible.any():
        raise QanomError(f"{found}, which no state has. Perhaps {causes}.")
    if purity[point] > _DOUBTFUL_PURITY:
        log.warning("%s. The settings are too few, or %s.", found, causes)
