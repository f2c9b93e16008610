"""Each qubit of a device has errors of its own, so circuits of all shapes run on the same ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from qanom.errors import QanomError
from qanom.identity import digest
from qanom.lab import Lab
from qanom.states.bases import PauliBases, ZBasis
from qanom.states.shapes import Shape
from qanom.store import Document, Store


@dataclass(frozen=True)
class DeviceQubits:
    """Those of a store's first shape, for one backend and width."""

    key: str
    # By name, for each lane.
    measured: list[list[str]]

    @classmethod
    def chosen(
        cls, lab: Lab, bases: PauliBases | ZBasis, shapes: Sequence[Shape]
    ) -> DeviceQubits | None:
        """It holds `bases` to them. None if the backend has no qubits to choose from."""
        if (backend := lab.backend) is None or not shapes:
            return None

        def qubits_of(shape: Shape) -> list[list[str]] | None:
            return backend.placement(bases.template(shape, shape.n_features)).get("measured")

        first, key = shapes[0], digest([backend.identity(), shapes[0].width])
        if record := lab.store.record("qubits", key):
            measured = record.description["measured"]
        else:
            # Later shapes may need couplers that the first does not, unless it has run already.
            experiment = lab.experiments(bases, first, first.n_features)[0]
            suits = first.is_connected or experiment.is_begun
            measured = qubits_of(first if suits else first.chain())
        if measured is None:
            return None
        bases.measured_on = tuple(map(tuple, measured))
        if any(qubits_of(shape) != measured for shape in shapes):
            raise QanomError(
                "This backend object has run such circuits on other qubits, for another store. "
                "Give the detector a backend of its own."
            )
        return cls(key, measured)

    def keep(self, store: Store) -> None:
        store.remember("qubits", self.key, lambda: Document({"measured": self.measured}))
