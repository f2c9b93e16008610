"""Whether a later batch passes, is corrected, or voids the p-values."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qanom.detectors.drift.batches import LaterBatch
from qanom.detectors.drift.references import change_between, sharing
from qanom.detectors.drift.watched import Kind, Watched
from qanom.identity import digest, point_keys
from qanom.kernels import QuantumKernel
from qanom.mitigation import choose_mitigations
from qanom.mitigation.drift import Change, Correction
from qanom.protocols.pairwise import PairProtocol
from qanom.store import Document

# The p-values hold while false alarms stay below this multiple of the rate that was asked for.
_TOLERANCE = 1.3
# Where the effect on scores cannot be tried: the largest harmless change in a qubit's ⟨Z⟩.
_HARMLESS = 0.02
_PROBED_ROWS, _PROBES = 200, 4
# References stand for the rows of a batch that takes at least this share of their shots.
_WHOLE = 0.95
_TOO_LITTLE = "That is too little to matter."


@dataclass(frozen=True)
class Verdict:
    """`outcome` is "steady", "harmless", "corrected" or "failed". `change` is to be undone."""

    outcome: str
    message: str = ""
    change: Change | None = None


UNCHECKED = Verdict(
    "failed",
    "Some rows were measured apart from the training rows and with no references, so a drift of "
    "the device would go unseen. Scoring them with the backend measures the references.",
)


def judge(
    detector: Watched, rows: np.ndarray, name: str, batch: LaterBatch, points: np.ndarray
) -> Verdict:
    """Of the batch that holds those `points` of the rows. The run keeps it for its report."""
    kernel = detector.kernel_
    found, on_lanes = change_between(
        batch.first, batch.again, kernel, not batch.seeded, batch.since
    )
    verdict = Verdict("steady")
    if found.is_real:
        verdict = _of_drift(detector, rows, batch, Correction(points, found), on_lanes)
        moved = (
            f"The device has drifted since training: {len(batch.first)} references moved by "
            f"{found.size:.3f} (RMS), which shot noise does not explain."
        )
        verdict = replace(verdict, message=f"{moved} {verdict.message}")
    if kernel.lab.backend is not None:
        _keep(kernel, name, batch, found, verdict.outcome)
    return verdict


def corrected(detector: Kind, corrections: list[Correction]) -> Kind:
    twin = copy.copy(detector)
    twin.kernel_ = sharing(detector.kernel_, _corrections=corrections)
    return twin


def _of_drift(
    detector: Watched, rows: np.ndarray, batch: LaterBatch, found: Correction, on_lanes: bool
) -> Verdict:
    kernel, change = detector.kernel_, found.change
    protocol = kernel.resolved_protocol()
    mitigations = choose_mitigations(kernel.mitigation, protocol)
    if not (protocol.has_coordinates or isinstance(protocol, PairProtocol)):
        if (change.unexplained if "purity" in mitigations else change.size) <= _HARMLESS:
            return Verdict("harmless", _TOO_LITTLE)
        cause = f"The {protocol.name} kernel cannot correct drift"
        return Verdict("failed", f"{cause}, so the p-values do not hold.")
    if whole := batch.share >= _WHOLE and not batch.in_arrears:
        if "depolarizing" in mitigations:
            # It has undone the new row's half of the loss, and all of it where the other row's
            # diagonal or the lane's own loss was measured anew.
            anew = (on_lanes or kernel.since is not None) and not batch.seeded
            change = replace(change, gain=1.0 if anew else np.sqrt(change.gain))
    else:
        # Half of the references may show the change, or show half of it.
        left = change.size * (np.sqrt(2) if batch.in_arrears else min(1, 2 * batch.share))
        change = replace(change, gain=1.0, moved=change.centre, leftover=left)
    usual, rate = _false_alarms(detector, rows, replace(found, change=change))
    undone = change if whole else None
    if rate <= _TOLERANCE * usual:
        if whole:
            return Verdict("corrected", "The new rows are corrected for it.", undone)
        return Verdict("harmless", _TOO_LITTLE)
    cause = "Even corrected for drift," if whole else "Some rows have older shots than these, and"
    return Verdict(
        "failed",
        f"{cause} up to {100 * rate:.2g}% of normal rows may be flagged in place of "
        f"{100 * usual:.2g}%, so the p-values do not hold.",
        undone,
    )


def _false_alarms(
    detector: Watched, rows: np.ndarray, correction: Correction
) -> tuple[float, float]:
    """The rate that was asked for, and the rate under the errors that a correction may leave.

    Those errors are tried on the batch's rows, and what they do to the scores is laid on the
    calibration scores.
    """
    first_view = point_keys(detector._blocks_to_score(rows)[0][0])
    own = np.flatnonzero(np.isin(first_view, correction.keys))
    rows = (rows[own] if len(own) else rows)[:_PROBED_ROWS]
    scores, *probed = (
        corrected(detector, [replace(correction, probe=probe)])._stream(rows, 0)[0]
        for probe in (None, *range(_PROBES))
    )
    near = np.argsort(abs(scores - detector.offset_))[: len(scores) // 2 + 1]
    moves = (np.array(probed) - scores)[:, near].ravel()
    normal, usual = detector.calibration_scores_, detector.false_alarm_rate
    if normal is None or usual is None:
        normal = np.sort(scores)
        usual = max(float(np.mean(normal < detector.offset_)), 0.05)
    return usual, float(np.searchsorted(normal, detector.offset_ - moves).mean() / len(normal))


def _keep(
    kernel: QuantumKernel, name: str, batch: LaterBatch, change: Change, verdict: str
) -> None:
    """For the report."""
    facts = {"time": batch.time, "verdict": verdict, "references": len(batch.first)}
    facts |= {key: getattr(change, key) for key in ("chance", "size", "noise", "gain")}
    variables: Any = {key: (("column",), getattr(change, key)) for key in ("shift", "shift_error")}
    store = kernel.lab.store
    key = digest(store.names("records", f"{name}-")[0])
    store.remember("drift", key, lambda: Document(facts, variables))
