"""Google's virtual devices: cirq-google's layouts, median calibrations and noise models."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from qanom.backends.rehearsal import RehearsalBackend
from qanom.devices import compilation

if TYPE_CHECKING:
    import cirq
    import cirq_google


@cache
def _published(name: str) -> tuple[cirq.Device, cirq_google.Calibration]:
    from cirq_google import engine

    return engine.create_device_from_processor_id(name), engine.load_median_device_calibration(name)


@cache
def virtual_noise(name: str) -> cirq.NoiseModel:
    import cirq_google

    properties = cirq_google.engine.load_device_noise_properties(name)
    return cirq_google.NoiseModelFromGoogleNoiseProperties(properties)


def virtual_device_of(noise: Any) -> tuple[cirq.Device, cirq_google.Calibration] | None:
    """The device and the calibration of the virtual device that has this noise model."""
    import cirq

    if not isinstance(noise, cirq.devices.NoiseModelFromNoiseProperties):
        return None
    names = (backend.name for backend in VirtualDevice.__subclasses__())
    return next((_published(name) for name in names if virtual_noise(name) == noise), None)


class VirtualDevice(RehearsalBackend):
    """A device of cirq-google, by its processor's name."""

    def identity(self) -> dict[str, Any]:
        return {"name": self.name} | self._placement_identity()

    def _load_target(self) -> compilation.Target:
        device, calibration = _published(self.name)
        return compilation.Target.of(self.name, device, calibration=calibration)

    def _add_noise(self, circuit: cirq.Circuit) -> cirq.Circuit:
        return circuit.with_noise(virtual_noise(self.name))


class WillowPink(VirtualDevice):
    """A virtual device of 105 qubits, entangled by CZ.

    Args:
        exclude_qubits: Qubits never to use, or their names: "4_5" for GridQubit(4, 5).
        pin_qubits: Qubits to use. If there are more than needed, the best of them are taken.
        lanes: How many circuits run side by side, or "auto" to fill the chip.
        snapshot: A snapshot, or its file, to place from instead of the published calibration.

    Example:
        >>> len(WillowPink().snapshot()["qubits"])
        105
    """

    name = "willow_pink"


class Rainbow(VirtualDevice):
    """A virtual device of 23 qubits, entangled by sqrt-iSWAP.

    Args:
        exclude_qubits: Qubits never to use, or their names: "4_5" for GridQubit(4, 5).
        pin_qubits: Qubits to use. If there are more than needed, the best of them are taken.
        lanes: How many circuits run side by side, or "auto" to fill the chip.
        snapshot: A snapshot, or its file, to place from instead of the published calibration.

    Example:
        >>> len(Rainbow().snapshot()["qubits"])
        23
    """

    name = "rainbow"


class Weber(VirtualDevice):
    """A virtual device of 53 qubits, entangled by sqrt-iSWAP.

    Args:
        exclude_qubits: Qubits never to use, or their names: "4_5" for GridQubit(4, 5).
        pin_qubits: Qubits to use. If there are more than needed, the best of them are taken.
        lanes: How many circuits run side by side, or "auto" to fill the chip.
        snapshot: A snapshot, or its file, to place from instead of the published calibration.

    Example:
        >>> len(Weber().snapshot()["qubits"])
        53
    """

    name = "weber"
