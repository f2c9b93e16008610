"""Circuits that hold no row: the calibration of readout and lanes, and the check of bit order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from qanom.core.identity import digest, mix
from qanom.devices.calibration import bit_order
from qanom.devices.calibration.lanes import ideal_expectations
from qanom.devices.calibration.readout import (
    CALIBRATION_SHOTS,
    confusion_matrices,
    flipping_template,
    readout_job,
)
from qanom.lab.experiment import Experiment
from qanom.measurements import Measurements
from qanom.records import Cost, Job, Template
from qanom.store import Document
from qanom.store.formats import calibration_in

# A "rider" is a calibration inside a job of rows. It corrects only those, so it has fewer shots.
_RIDER_SHOTS = 2500
# The share of a full job's circuits that a calibration may take.
_RIDER_SHARE = 0.06


@dataclass(frozen=True)
class Calibration:
    """Prepares 0 and 1 on each lane, and with several lanes runs one known row on all of them.

    It has `n_references` circuits of that row. A service gives all circuits of a job the same
    shots, so in a job of rows each circuit is repeated.
    """

    kind: ClassVar[str] = "readout"

    key: str
    lanes: int
    shots: int
    repeats: int = 1
    n_references: int = 0

    @classmethod
    def alone(cls, experiment: Experiment, key: str) -> Calibration:
        shots = min(CALIBRATION_SHOTS, experiment.backend.max_shots_per_circuit() or math.inf)
        repeats, references = _n_twirls(experiment), _n_references(experiment)
        return cls(key, experiment.n_lanes, max(int(shots) // repeats, 1), repeats, references)

    @classmethod
    def riding(cls, experiment: Experiment, shots: int, most_circuits: int) -> Calibration | None:
        """One that fits inside jobs of that size, or None. Each job gives it a key."""
        repeats = math.ceil(_RIDER_SHOTS / shots / _n_twirls(experiment)) * _n_twirls(experiment)
        rider = cls("", experiment.n_lanes, shots, repeats, _n_references(experiment))
        fits = rider.n_circuits <= _RIDER_SHARE * most_circuits and shots <= CALIBRATION_SHOTS
        return rider if experiment.backend.takes_riders and fits else None

    @property
    def n_circuits(self) -> int:
        """As the device runs them."""
        return self.repeats * (2 + self.n_references)

    @property
    def cost(self) -> Cost:
        return Cost(2 + self.n_references, self.n_circuits * self.shots)

    def parts(self, template: Template) -> list[tuple[Template, int]]:
        """The template of each of its `jobs`, with the circuits that the device runs of it."""
        references = [(template, self.repeats * self.n_references)] if self.n_references else []
        return [(flipping_template(template, "u"), 2 * self.repeats), *references]

    def jobs(self, experiment: Experiment) -> list[Job]:
        # On a simulator every job's calibration is the same, so no result depends on the jobs.
        steady = getattr(experiment.session.backend, "reproducible", False)
        seed = int(digest(experiment.key if steady else self.key), 16)
        n_items, template = self.lanes * self.repeats, experiment.template
        seeds = mix(seed, np.arange(2 * n_items).reshape(n_items, 2))
        jobs = [readout_job(template, n_items, self.shots, seeds)]
        if self.n_references:
            row, step = np.zeros(n_items, int), template.n_shares
            settings = experiment.setting_values(self.n_references * step)[::step]
            seeds = mix(seeds[:, :1], np.arange(self.n_references))
            other = row if experiment.protocol.slots == "xy" else None
            job = Job(template, _centre(experiment), row, other, settings, seeds, self.shots)
            twirls = np.arange(n_items)[:, None] // self.lanes % template.n_twirls
            jobs.append(replace(job, twirls=twirls))
        return jobs

    def variables(
        self, experiment: Experiment, results: Sequence[Measurements]
    ) -> dict[str, Any] | None:
        """What is stored of it. None if some circuit of it has no shots."""
        readout, *references = map(self._pooled, results)
        if not all(shots.counts.all() for shots in (readout, *references)):
            return None
        confusion = confusion_matrices(readout)
        variables = {
            "packed": (("lane", "prepared", "shot", "byte"), readout.packed),
            "shots": (("lane", "prepared"), readout.counts),
            "confusion": (("lane", "qubit", "read", "prepared"), confusion),
        }
        for shots in references:
            dimensions = "lane", "setting", "reference_shot", "byte"
            variables["reference_packed"] = dimensions, shots.packed
            variables["reference_shots"] = (("lane", "setting"), shots.counts)
            if experiment.protocol.slots == "x":
                ideal = ideal_expectations(self.jobs(experiment)[1])
                variables["reference_ideal"] = (("setting", "qubit"), ideal)
        return variables

    def _pooled(self, shots: Measurements) -> Measurements:
        """Pools the repeats of each lane's circuits, and moves the padding to the end."""
        packed, taken = (
            np.concatenate(array.reshape(self.repeats, self.lanes, *array.shape[1:]), axis=2)
            for array in (shots.packed, shots.taken)
        )
        order = np.argsort(~taken, axis=2, kind="stable")[..., None]
        return Measurements(np.take_along_axis(packed, order, 2), shots.n_qubits, taken.sum(axis=2))


@dataclass(frozen=True)
class BitOrderCheck:
    """Each measured qubit is prepared to show its own position. A backend must pass it once."""

    kind: ClassVar[str] = "order"
    shots: ClassVar[int] = bit_order.SHOTS

    key: str
    lanes: int
    n_measured: int

    @classmethod
    def of(cls, experiment: Experiment) -> BitOrderCheck:
        return cls(experiment.order_key, experiment.n_lanes, experiment.template.n_measured)

    @property
    def n_circuits(self) -> int:
        return len(bit_order.patterns(self.lanes * self.n_measured))

    @property
    def cost(self) -> Cost:
        return Cost(self.n_circuits, self.n_circuits * self.shots)

    def parts(self, template: Template) -> list[tuple[Template, int]]:
        return [(flipping_template(template, "x"), self.n_circuits)]

    def jobs(self, experiment: Experiment) -> list[Job]:
        return [bit_order.order_job(experiment.template, self.lanes)]

    def variables(
        self, experiment: Experiment, results: Sequence[Measurements]
    ) -> dict[str, Any] | None:
        """It raises if the order is wrong."""
        (shots,) = results
        if not shots.counts.all():
            return None
        bit_order.verify(shots, self.lanes, self.n_measured)
        by_pattern = shots.packed.reshape(self.n_circuits, self.lanes, *shots.packed.shape[2:])
        return {
            "packed": (("lane", "pattern", "shot", "byte"), by_pattern.swapaxes(0, 1)),
            "shots": (("lane", "pattern"), shots.counts.reshape(-1, self.lanes).T),
        }


Extra = Calibration | BitOrderCheck


def facts_of(extra: Extra) -> dict[str, Any]:
    return {"calibration" if isinstance(extra, Calibration) else "order": asdict(extra)}


def extra_of(facts: dict[str, Any]) -> Extra | None:
    """What a stored job holds beside its rows, or in place of them."""
    if calibration := calibration_in(facts):
        return Calibration(**calibration)
    return BitOrderCheck(**facts["order"]) if "order" in facts else None


def device_shots(record: Document) -> np.ndarray:
    """Of each circuit of a stored extra. The lanes run side by side, so they count once."""
    return np.concatenate([record[n][0] for n in ("shots", "reference_shots") if n in record])


def _centre(experiment: Experiment) -> np.ndarray:
    """The reference row: all angles zero, which is the middle of an encoded table."""
    with np.errstate(all="ignore"):
        return experiment.feature_map.parameters(np.zeros((1, experiment.n_features)))


def _n_twirls(experiment: Experiment) -> int:
    """The reference row runs under each twirl, as the rows that it corrects do."""
    return experiment.template.n_twirls if _n_references(experiment) else 1


def _n_references(experiment: Experiment) -> int:
    """A pair protocol's one circuit, or the three bases of a projected kernel.

    Randomized measurements need none: each row's purity is measured on its own lane.
    """
    protocol = experiment.protocol
    if experiment.n_lanes == 1 or not np.isfinite(_centre(experiment)).all():
        return 0
    return 1 if protocol.slots == "xy" else 3 if protocol.has_coordinates else 0
