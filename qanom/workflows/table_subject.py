"""A table's rows as the subject of a command. `StateSubject` has the same methods."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from qanom.backends import Backend
from qanom.datasets import Split
from qanom.detectors import Detector
from qanom.detectors.rounds import Rounds
from qanom.errors import PendingJobsError, QanomError
from qanom.feature_maps.stored import describe_map
from qanom.records import Cost
from qanom.report.evaluation import Scores
from qanom.runs.opening import Run, append_record
from qanom.runs.rows import split_document
from qanom.settings.combining import settled, unused
from qanom.settings.parts import build_detector, feature_map_of
from qanom.spec import Spec
from qanom.store import FolderStore, Store
from qanom.workflows import outputs, preparing
from qanom.workflows.destination import Destination

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True)
class TableSubject:
    """The settings, the rows that train and those that are scored."""

    spec: Spec
    split: Split

    settled = staticmethod(settled)

    def checked(self) -> TableSubject:
        """With its width, once the settings are seen to suit the samples."""
        width = preparing.width_of(self.spec, self.split)
        if own := self.spec.analysis.baseline:
            from qanom.report.baselines import check_baselines

            check_baselines(self.split.train.features, own)
        return replace(self, spec=self.spec.updated({"qubits": width}))

    def rounds(self, backend: Backend | None, store: Store) -> Rounds:
        return preparing.rounds_of(self.spec, self.split, backend, store)

    def announce(self, given: Mapping[str, Any], notes: list[str]) -> None:
        outputs.announce(self.split, unused(self.spec, given) + notes)

    def record(self, store: FolderStore) -> bool:
        """Store the samples, unless the run has them. True if it has gained some to measure."""
        latest, rows = Run(store).latest("data"), split_document(self.split)
        if latest is None or latest.description["digest"] != rows.description["digest"]:
            append_record(store, "data", rows)
        return False

    def facts(self) -> dict[str, Any]:
        """What a run's record says beside the settings."""
        own_map = describe_map(feature_map_of(self.spec), self.spec.acquisition.qubits or 0)
        return {"shape": self.split.shape, "feature_map": own_map}

    def detector(self, backend: Backend | None, store: Store, wait: bool = True) -> Detector:
        return build_detector(self.spec, backend, store).set_params(kernel__wait=wait)

    def scores(self, detector: Detector, n_circuits: int | None = None) -> Scores:
        return outputs.fit_and_score(detector, self.split, n_circuits)

    def pending(self, error: PendingJobsError, detector: Any, started: float) -> dict[str, Any]:
        return outputs.pending(error, detector.kernel, started)

    def write(self, to: Destination, detector: Any, scores: Any, **how: Any) -> dict[str, Any]:
        return outputs.write_analysis(to, self.spec, self.split, detector, scores, **how)

    def kernel(
        self, store: Store, component: int, given: Mapping[str, Any]
    ) -> tuple[xarray.Dataset, Cost]:
        """The training matrix as estimated, before any repair, and the block of the scored rows."""
        spec, split = self.spec, self.split
        detector = self.detector(None, store).fit(split.train.features, times=split.train.times)
        blocks, kernel = detector.measured_blocks(), detector.kernel_
        if component >= len(blocks):
            raise QanomError(f"The detector has {len(blocks)} quantum kernel(s), counted from 0.")
        rows, reference, view = blocks[component]
        train, test = (detector.angles(part.features, view) for part in (split.train, split.test))
        dataset, ids = kernel.estimate(train[rows]), split.train.rows
        if len(reference):
            new, block = kernel.block(test, train[reference]), ("test_row", "reference")
            dataset = dataset.assign(
                test_value=(block, new.value), test_stderr=(block, new.stderr())
            )
            dataset = dataset.assign_coords(test_row=split.test.rows, reference=ids[reference])
        dataset = dataset.assign_coords(row=ids[rows], column=ids[rows])
        dataset.attrs = {"protocol": spec.acquisition.protocol, "component": component}
        dataset.attrs |= {"mitigation": spec.analysis.mitigation, "components": len(blocks)}
        return dataset, Cost(kernel.usage.circuits, kernel.usage.shots)
