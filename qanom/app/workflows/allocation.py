"""Splits a shot budget into settings and shots, by a small noiseless simulation of the job."""

from __future__ import annotations

import numpy as np

from qanom.app.datasets import Split
from qanom.app.settings.parts import build_detector
from qanom.app.workflows.subjects import TableSubject
from qanom.backends.resolve import resolve_backend
from qanom.core.limits import MAX_SHOTS_PER_CIRCUIT
from qanom.core.spec import TERMS, Spec
from qanom.errors import QanomError

# Orthogonal arrays are complete at powers of three.
_SETTINGS = (3, 9, 27, 81, 243, 729)
_PILOT_ROWS, _PILOT_REPEATS = 12, 8
_WIDEST_PILOT = 12
# More settings mean more circuits to load, so they must be clearly better.
_CLEARLY_BETTER = 0.93
_LEAST_SHOTS = 2


def allocate(
    spec: Spec, split: Split, fixed: set[str], *, budget: float | None, target_error: float | None
) -> tuple[dict[str, int | None], float]:
    """The settings and shots, and the RMS error of a kernel entry that they give."""
    if (budget and target_error) or "shots" in fixed:
        raise QanomError("Give only one of --budget, --target-error and --shots.")
    if spec.acquisition.shots is None or not _circuits(spec, split):
        raise QanomError("This job takes no shots, so there are none to allot.")
    spec = spec.updated({"twirls": 0})  # they share a circuit's shots
    free = spec.acquisition.settings is not None and "settings" not in fixed
    choices = [spec.updated({"settings": count}) for count in _SETTINGS] if free else [spec]
    circuits, pilot = [_circuits(choice, split) for choice in choices], _pilot_angles(spec, split)

    def best_for(total: float) -> tuple[dict[str, int | None], float]:
        amounts: dict[str, int | None] = {}
        least = np.inf
        for choice, count in zip(choices, circuits, strict=True):
            shots = int(min(total // count, MAX_SHOTS_PER_CIRCUIT))
            if shots >= _LEAST_SHOTS:
                error = _error(choice.updated({"shots": shots}), pilot)
                if error < _CLEARLY_BETTER * least:
                    amounts, least = (
                        {"settings": choice.acquisition.settings, "shots": shots},
                        error,
                    )
        return amounts, least

    if budget:
        if budget < _LEAST_SHOTS * circuits[0]:
            raise QanomError(f"This job needs a budget of at least {_LEAST_SHOTS * circuits[0]:,}.")
        return best_for(budget)
    assert target_error is not None
    total, previous = 64.0 * circuits[0], np.inf
    while (found := best_for(total))[1] > target_error:
        if found[1] >= previous and total > 1e6 * circuits[0]:
            raise QanomError(f"No number of shots gets the error below about {previous:.2g}.")
        # The error falls no faster than 1 / shots, so this step cannot overshoot by much.
        total, previous = total * np.clip(found[1] / target_error, 1.2, 16), found[1]
    return found


def _circuits(spec: Spec, split: Split) -> int:
    return TableSubject(spec, split).rounds(resolve_backend("statevector"), None).cost.circuits


def _pilot_angles(spec: Spec, split: Split) -> np.ndarray:
    angles = build_detector(spec, None, None).pilot_angles(split.train.features, _PILOT_ROWS)
    if angles.shape[1] > _WIDEST_PILOT:
        raise QanomError(f"Shots are allotted by simulation, on at most {_WIDEST_PILOT} qubits.")
    return angles


def _error(spec: Spec, angles: np.ndarray) -> float:
    """The RMS spread of the off-diagonal entries over independent repeats."""
    options = {"scale": 1.0, "keep": "counts"} | dict.fromkeys(TERMS)
    kernel = build_detector(spec.updated(options), "statevector", None).build_kernel()
    repeats = [kernel.set_params(random_state=seed)(angles) for seed in range(_PILOT_REPEATS)]
    variance = np.var(repeats, axis=0, ddof=1)
    return float(np.sqrt(variance[np.triu_indices(len(angles), 1)].mean()))
