"""Turns what a user gives as a backend into a `Backend`."""

import inspect
from typing import Any

from qanom.backends.base import Backend
from qanom.backends.engine import EngineBackend
from qanom.backends.sampler import SamplerBackend
from qanom.backends.service import comes_from
from qanom.backends.vendors.braket import BraketBackend
from qanom.backends.vendors.fakes import FakeDevice
from qanom.backends.vendors.ibm import IBMBackend
from qanom.backends.vendors.ionq import IonQBackend
from qanom.backends.vendors.iqm import IQMBackend
from qanom.backends.vendors.qiskit import QiskitBackend
from qanom.core.plugins import imported, lookup, names, registered
from qanom.errors import QanomError

_BY_PACKAGE: dict[str, type[Backend]] = {
    "qiskit_ibm_runtime.ibm_backend": IBMBackend,
    "iqm.qiskit_iqm.iqm_backend": IQMBackend,
    "qiskit.providers.backend": QiskitBackend,
    "braket.devices.device": BraketBackend,
    "cirq_google.engine.abstract_processor": EngineBackend,
}


def resolve_backend(backend: Any, **options: Any) -> Backend:
    """`backend` is a name, "NAME:argument", "module:factory", a `Backend`, or an SDK's object."""
    if (adapter := _adapted(backend, **options)) is not None:
        return adapter
    if isinstance(backend, Backend):
        if options:
            raise QanomError(f"Give {', '.join(options)} to the backend object when you make it.")
        return backend
    name, _, argument = backend.partition(":") if isinstance(backend, str) else ("", "", "")
    if name in registered(Backend) or name in names(Backend):
        return lookup(Backend, name).create(argument, **options)
    if argument:
        return from_factory(backend, **options)
    raise QanomError(
        f"There is no backend {backend!r}. Choose from {', '.join(names(Backend))}, or give "
        "module:factory, a cirq.Sampler, a Qiskit BackendV2 or a Braket device."
    )


def from_factory(reference: str, **options: Any) -> Backend:
    """From "module:name", which is a `Backend` class or a function of the user's.

    The function gives a backend, an SDK's object, or (sampler, device, gateset).
    """
    if not callable(factory := imported(reference, "backend")):
        raise QanomError(f"{reference} is neither a function nor a class.")
    if isinstance(factory, type) and issubclass(factory, Backend):
        return factory.create("", **options)
    made = factory()
    if isinstance(made, Backend):
        if options:
            raise QanomError(
                f"{reference} returns a backend, so {', '.join(options)} must be set there."
            )
        return made
    parts = list(made) if isinstance(made, tuple | list) else [made]
    given = zip(("device", "gateset"), parts[1:], strict=False)
    options |= {name: part for name, part in given if part is not None}
    if not 1 <= len(parts) <= 3 or (backend := _adapted(parts[0], **options)) is None:
        raise QanomError(
            f"{reference} must return a cirq.Sampler, a qanom Backend, a Qiskit or Braket device, "
            f"or (sampler, device, gateset), not a {type(made).__name__}."
        )
    return backend


def _adapted(thing: Any, **options: Any) -> Backend | None:
    """The backend for an SDK's sampler, processor or device. No SDK is imported to tell which."""
    if inspect.isclass(thing):
        return None
    # Aer cannot hold the qubits of many lanes at once.
    if comes_from(thing, "qiskit_ibm_runtime.fake_provider") and options.get("lanes", 1) != 1:
        return FakeDevice(f"ibm:{thing.name}", IBMBackend.checked(thing, **options))
    for package, adapter in _BY_PACKAGE.items():
        if comes_from(thing, package):
            return adapter.checked(thing, **options)
    # Only the vendors' own classes: a subclass may run circuits in a way of its own.
    module = type(thing).__module__
    if module in ("cirq_ionq.sampler", "cirq_ionq.service"):
        options.pop("device", None)  # its qubits are all alike, and IonQ chooses among them
        service = getattr(thing, "_service", thing)
        target = getattr(thing, "_target", None) or service._client.default_target
        return IonQBackend.checked(target, service, **options)
    overrides_device = "device" in options or "gateset" in options
    if module == "cirq_google.engine.processor_sampler" and not overrides_device:
        chosen = {name: getattr(thing, name) or None for name in EngineBackend.CONFIGURATION}
        return EngineBackend.checked(thing.processor, **chosen | options)
    return SamplerBackend.checked(thing, **options) if hasattr(thing, "run_sweep") else None
