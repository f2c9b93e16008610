"""Whether a later batch passes, is corrected, or voids the p-values."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from qanom.core.identity import digest, point_keys
from qanom.detectors.blocks import row_blocks
from qanom.detectors.drift.batches import LaterBatch
from qanom.detectors.drift.change import Change
from qanom.detectors.drift.checks import change_between, sharing
from qanom.detectors.model import KernelModel
from qanom.kernels import QuantumKernel
from qanom.mitigation import choose_mitigations
from qanom.mitigation.drift import Correction
from qanom.protocols.pairwise import PairProtocol
from qanom.store import Document

# The p-values hold while false alarms stay below this multiple of the rate that was asked for.
_TOLERANCE = 1.3
# Where the effect on scores cannot be tried: the largest harmless change in a qubit's ⟨Z⟩.
_HARMLESS = 0.02
_PROBED_ROWS, _PROBES = 200, 4
# Check circuits stand for the rows of a batch that takes at least this share of their shots.
_WHOLE = 0.95
_TOO_LITTLE = "That is too little to matter."

Model = TypeVar("Model", bound=KernelModel)


@dataclass(frozen=True)
class Judgement:
    """`outcome` is "steady", "harmless", "corrected" or "failed"."""

    outcome: str
    message: str = ""
    correction: Correction | None = None


UNCHECKED = Judgement(
    "failed",
    "Some rows were measured apart from the training rows and with no references, so a drift of "
    "the device would go unseen. Scoring them with the backend measures the references.",
)


def judge(
    detector: KernelModel, rows: np.ndarray, name: str, batch: LaterBatch, points: np.ndarray
) -> Judgement:
    """Judge the batch that measured those `points` of the rows. The run keeps the result."""
    kernel = detector.kernel_
    change, on_lanes = change_between(
        batch.first, batch.again, kernel, not batch.seeded, batch.since
    )
    judgement = Judgement("steady")
    if change.is_real:
        judgement = _of_drift(detector, rows, batch, points, change, on_lanes)
        moved = (
            f"The device has drifted since training: {len(batch.first)} references moved by "
            f"{change.size:.3f} (RMS), which shot noise does not explain."
        )
        judgement = replace(judgement, message=f"{moved} {judgement.message}")
    if kernel.lab.backend is not None:
        _keep(kernel, name, batch, change, judgement.outcome)
    return judgement


def corrected(detector: Model, corrections: list[Correction]) -> Model:
    twin = copy.copy(detector)
    twin.kernel_ = sharing(detector.kernel_, _corrections=corrections)
    return twin


def _of_drift(
    detector: KernelModel,
    rows: np.ndarray,
    batch: LaterBatch,
    points: np.ndarray,
    change: Change,
    on_lanes: bool,
) -> Judgement:
    kernel, correction = detector.kernel_, replace(change.correction, keys=points)
    protocol = kernel.resolved_protocol()
    mitigations = choose_mitigations(kernel.mitigation, protocol)
    if not (protocol.has_coordinates or isinstance(protocol, PairProtocol)):
        if (change.unexplained if "purity" in mitigations else change.size) <= _HARMLESS:
            return Judgement("harmless", _TOO_LITTLE)
        cause = f"The {protocol.name} kernel cannot correct drift"
        return Judgement("failed", f"{cause}, so the p-values do not hold.")
    whole = batch.share >= _WHOLE and not batch.in_arrears
    if not whole:
        # Nothing is corrected. The drift may show in half of the circuits, or at half its size.
        left = change.size * (np.sqrt(2) if batch.in_arrears else min(1, 2 * batch.share))
        correction = replace(correction, gain=1.0, moved=correction.centre, leftover=left)
    elif "depolarizing" in mitigations:
        # That mitigation has undone the new row's half of the loss. It has undone all of it if the
        # other row's diagonal, or the lane's own loss, was measured anew.
        anew = (on_lanes or kernel.since is not None) and not batch.seeded
        correction = replace(correction, gain=1.0 if anew else np.sqrt(correction.gain))
    usual, rate = _false_alarms(detector, rows, correction)
    undone = correction if whole else None
    if rate <= _TOLERANCE * usual:
        if whole:
            return Judgement("corrected", "The new rows are corrected for it.", undone)
        return Judgement("harmless", _TOO_LITTLE)
    cause = "Even corrected for drift," if whole else "Some rows have older shots than these, and"
    return Judgement(
        "failed",
        f"{cause} up to {100 * rate:.2g}% of normal rows may be flagged in place of "
        f"{100 * usual:.2g}%, so the p-values do not hold.",
        undone,
    )


def _false_alarms(
    detector: KernelModel, rows: np.ndarray, correction: Correction
) -> tuple[float, float]:
    """The rate that was asked for, and the rate under the errors that a correction may leave.

    Such errors are added to the batch's rows, and the calibration scores are shifted by as much as
    that shifts theirs.
    """
    first_view = map(detector.encoding_.encode, row_blocks(rows, rows.shape[1]))
    keys = np.concatenate(list(map(point_keys, first_view)))
    own = np.flatnonzero(np.isin(keys, correction.keys))
    rows = (rows[own] if len(own) else rows)[:_PROBED_ROWS]
    scores, *probed = (
        corrected(detector, [replace(correction, probe=probe)])._read_scores(rows)[0]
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
    kernel: QuantumKernel, name: str, batch: LaterBatch, change: Change, outcome: str
) -> None:
    """For the report."""
    facts = {"time": batch.time, "verdict": outcome, "references": len(batch.first)}
    facts |= {key: getattr(change, key) for key in ("chance", "size", "noise")}
    facts["gain"] = change.correction.gain
    variables: Any = {key: (("column",), getattr(change, key)) for key in ("shift", "shift_error")}
    store = kernel.lab.store
    key = digest(store.names("records", f"{name}-")[0])
    store.remember("drift", key, lambda: Document(facts, variables))
