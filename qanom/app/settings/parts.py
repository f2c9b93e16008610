"""The plug-ins that a spec chooses, each built with its settings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from qanom.app.settings.declared import arguments, configured, settings_of
from qanom.backends import Backend
from qanom.backends.resolve import resolve_backend
from qanom.core.plugins import imported, lookup, names
from qanom.core.spec import Spec
from qanom.detectors import Detector
from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap, IQPFeatureMap, ZZFeatureMap
from qanom.feature_maps.resolve import as_feature_map, is_circuit
from qanom.feature_maps.stored import StoredFeatureMap
from qanom.kernels import QuantumKernel
from qanom.lab.measuring import PLACEMENT
from qanom.mitigation import Mitigation, mitigation_names
from qanom.protocols import Protocol
from qanom.training import TrainableFeatureMap


def _chosen(spec: Spec, setting: str, base: type, name: str) -> Any:
    """A class, or an object that the user made."""
    if spec.objects.get(setting) is not None:
        return spec.objects[setting]
    if base is FeatureMap and name.lower().endswith(".qasm"):
        return as_feature_map(name)
    if ":" not in name:
        return lookup(base, name)
    if setting in spec.objects:
        raise QanomError(
            f"The run's {setting} is code of someone's own, which is used only if you name it. If "
            f"you trust it, add: --{setting} {spec.options()[setting]}"
        )
    found = imported(name, setting.replace("_", " "))
    found = found() if callable(found) and not isinstance(found, type) else found
    if is_circuit(found) and base is FeatureMap:
        return as_feature_map(found)
    return found if isinstance(found, base) else lookup(base, name)


def detector_class(spec: Spec) -> type[Detector]:
    chosen = _chosen(spec, "detector", Detector, spec.analysis.detector)
    return chosen if isinstance(chosen, type) else type(chosen)


def detector_of(spec: Spec) -> Detector:
    """Without its kernel."""
    options = spec.options()
    detector = configured(_chosen(spec, "detector", Detector, spec.analysis.detector), options)
    # The base class reads these, whether or not a subclass's constructor takes them.
    rate = spec.analysis.false_alarm_rate
    detector.false_alarm_rate = None if rate == "none" else rate
    detector.n_qubits = options["qubits"] or detector.n_qubits
    detector.preprocessing = options["preprocessing"] or detector.preprocessing
    detector.random_state = options["seed"]
    return detector


def feature_map_of(spec: Spec, measuring: bool = False) -> FeatureMap:
    """Of a stored run's own map, only an installed one is imported, and only for `measuring`."""
    name, stored = spec.acquisition.feature_map, spec.stored_map
    installed = measuring and name in names(FeatureMap)
    if stored and spec.objects.get("feature_map", name) is None and not installed:
        return StoredFeatureMap(stored, name, stored["scale"])
    chosen, options = _chosen(spec, "feature_map", FeatureMap, name), spec.options()
    if chosen in (IQPFeatureMap, ZZFeatureMap, TrainableFeatureMap):
        options["entanglement"] = (
            options["entanglement"] or detector_class(spec).default_entanglement
        )
    feature_map = configured(chosen, options)
    # The symbols of a circuit of fixed width may be physical parameters, which keep their values.
    free = isinstance(chosen, type) and feature_map.fixed_width() is None
    if free and options["scale"] is None and "scale" in settings_of(chosen):
        feature_map.scale = "auto"
    if stored and feature_map.preparation_key(stored["n_features"]) != stored["key"]:
        raise QanomError(
            f"The feature map {name} gives other circuits than when the run was made. Restore "
            "its code, or start a new run."
        )
    return feature_map


def protocol_of(spec: Spec) -> Protocol:
    detector = detector_class(spec)
    chosen = _chosen(
        spec, "protocol", Protocol, spec.acquisition.protocol or detector.default_protocol
    )
    preferred = detector.protocol_defaults(feature_map_of(spec)) if isinstance(chosen, type) else {}
    return configured(
        chosen, preferred | {k: v for k, v in spec.options().items() if v is not None}
    )


def mitigation_of(spec: Spec) -> Any:
    """The setting itself, or with plug-ins among it a list that holds them as objects."""
    if spec.objects.get("mitigation") is not None:
        return spec.objects["mitigation"]
    listed = mitigation_names(spec.analysis.mitigation)
    own = {"auto", "none", *protocol_of(spec).mitigations}
    plugged = {n for n in set(listed) - own if ":" in n or n in names(Mitigation)}
    if not plugged:
        return spec.analysis.mitigation
    return [
        configured(_chosen(spec, "mitigation", Mitigation, name), spec.options())
        if name in plugged
        else name
        for name in listed
    ]


def backend_class(spec: Spec) -> type[Backend] | None:
    """None for a factory, and for code that only a run names."""
    name = spec.acquisition.backend
    if (short := name.partition(":")[0]) in names(Backend):
        return lookup(Backend, short)
    found = imported(name, "backend") if ":" in name and "backend" not in spec.objects else None
    return found if isinstance(found, type) and issubclass(found, Backend) else None


def backend_options(spec: Spec) -> dict[str, Any]:
    kind = backend_class(spec) if spec.extra else None
    return spec.acquisition.backend_options() | (arguments(kind, spec.extra) if kind else {})


def build_backend(spec: Spec, **options: Any) -> Backend:
    return resolve_backend(spec.acquisition.backend, **backend_options(spec) | options)


def build_detector(spec: Spec, backend: Any, store: Any) -> Detector:
    detector = detector_of(spec)
    parts = {
        "feature_map": feature_map_of(spec, measuring=backend is not None),
        "protocol": protocol_of(spec),
        "mitigation": mitigation_of(spec),
    }
    # The backend has been placed already.
    own = arguments(QuantumKernel, spec.options() | dict.fromkeys(PLACEMENT)) | parts
    detector.kernel = QuantumKernel(backend=backend, store=store, **own)
    # A command has read the table and made its windows, and gives the detector its times.
    detector.set_columns(time="none")
    detector._window, detector._run_length = spec.data.window or 1, spec.analysis.run_length
    return detector


def parts_of(spec: Spec) -> Iterator[tuple[str, Any]]:
    """Each plug-in but the backend, with the setting that chooses it."""
    yield "feature_map", feature_map_of(spec)
    yield "protocol", protocol_of(spec)
    yield "detector", detector_of(spec)
    listed = mitigation_names(mitigation_of(spec))
    yield from (("mitigation", item) for item in listed if isinstance(item, Mitigation))
