"""Runs readout calibrations between an experiment's jobs."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qanom.acquisition.journal import Journal, Ticket, new_job_id
from qanom.calibration.readout import CALIBRATION_SHOTS, confusion_matrices, readout_job
from qanom.identity import digest, mix
from qanom.records import Cost
from qanom.store import Document

# Readout drifts with time, and calibrating it this often adds 1% to the shots.
_SHOTS_BETWEEN = 200 * CALIBRATION_SHOTS
_SECONDS_BETWEEN = 900


@dataclass
class _Calibration:
    key: str
    taken: float
    shots_since: int = 0


class Calibrator:
    def __init__(self, journal: Journal) -> None:
        self.journal, self.experiment, self.backend = journal, journal.experiment, journal.backend

    def cost(self, shots: int) -> Cost:
        """Of the calibrations that go with a first job of that many shots."""
        if not (self.backend.calibrates and shots):
            return Cost()
        lanes = self.backend.lanes
        times = 1 if self.backend.reproducible else 1 + shots // (_SHOTS_BETWEEN * lanes)
        return Cost(times * 2 * lanes, times * 2 * lanes * CALIBRATION_SHOTS)

    def is_due(self) -> bool:
        session, key = self.experiment.session, self.experiment.key
        if not self.backend.calibrates:
            return False
        if self.backend.reproducible:
            return not session.store.names("records", f"readout-{key}-")
        latest = session.calibrations.get(key)
        return (
            latest is None
            or latest.shots_since >= _SHOTS_BETWEEN * self.backend.lanes
            or time.monotonic() - latest.taken > _SECONDS_BETWEEN
            or not session.store.names("records", f"readout-{latest.key}-")
        )

    def key_for(self, shots: int) -> str | None:
        """The calibration for the next job, of that many shots. It is taken now if one is due."""
        experiment, latest = self.experiment, self.experiment.session.calibrations
        if self.is_due():
            # A simulator does not drift: one calibration serves however the run is interrupted.
            key = experiment.key if self.backend.reproducible else new_job_id()
            circuits = 2 * self.backend.lanes
            request = {"job_id": key, "circuits": circuits, "requested_shots": CALIBRATION_SHOTS}
            self.measure(self.journal.announce(Document(request)))
            latest[experiment.key] = _Calibration(key, time.monotonic())
        if not self.backend.calibrates:
            return None
        if self.backend.reproducible:
            return experiment.key
        latest[experiment.key].shots_since += shots
        return latest[experiment.key].key

    def measure(self, ticket: Ticket, resumed: bool = False) -> None:
        key, lanes, template = ticket.facts["job_id"], self.backend.lanes, self.experiment.template
        seeds = mix(int(digest(key), 16), np.arange(2 * lanes).reshape(lanes, 2))
        job = readout_job(template, lanes, CALIBRATION_SHOTS, seeds)
        result = self.backend.run(replace(job, id=key, resumed=resumed))
        with self.journal.receiving(ticket, job, result) as facts:
            confusion = confusion_matrices(result.shots, template.n_measured)
            variables: dict[str, Any] = {
                "outcomes": (("lane", "prepared", "shot"), result.shots.data),
                "shots": (("lane", "prepared"), result.shots.counts),
                "confusion": (("lane", "qubit", "read", "prepared"), confusion),
            }
            record = Document(facts | {"shots": int(result.shots.counts.sum())}, variables)
            self.experiment.session.store.put("records", f"readout-{key}", record)
