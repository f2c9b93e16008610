"""From a spec to the scikit-learn estimator that a Python user would build."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from qanom.app.datasets import Split
from qanom.app.settings.declared import built_in_settings, settings_of
from qanom.app.settings.parts import (
    backend_class,
    backend_options,
    build_detector,
    detector_class,
    parts_of,
)
from qanom.backends.resolve import resolve_backend
from qanom.core.spec import READING, SECTION_OF, WINDOWING, Data, Spec, read_options, suggestion
from qanom.detectors import Detector
from qanom.errors import QanomError, UnknownSettingError
from qanom.feature_maps import FeatureMap
from qanom.feature_maps.resolve import as_feature_map, is_circuit
from qanom.feature_maps.stored import StoredFeatureMap
from qanom.kernels import QuantumKernel
from qanom.protocols import Protocol
from qanom.store import Store

# Of the settings that only some plug-ins take, what each kind may take.
_OF_EVERY_DETECTOR = ("qubits", "preprocessing", "false_alarm_rate", "seed")
_OFFERED = {
    kind: tuple(name for name in built_in_settings(base) if name not in _OF_EVERY_DETECTOR)
    for kind, base in (("feature_map", FeatureMap), ("protocol", Protocol), ("detector", Detector))
}
PROTOCOL_SETTINGS = _OFFERED["protocol"]
_PLAIN = (str, int, float, list, tuple, type(None))


def make_detector(
    spec: Spec | str | os.PathLike[str] | None = None,
    *,
    store: str | os.PathLike[str] | Store | None = None,
    wait: bool = True,
    **options: Any,
) -> Detector:
    """The unfitted detector that `qanom run` builds.

    Args:
        spec: A TOML file, or a `Spec`.
        store: The run folder. With None nothing is written.
        wait: With False, `fit` and scoring submit their jobs and raise `PendingJobsError`.
        options: Settings by the names of their flags, such as `qubits=6`. They override the spec.
            A plug-in may be given as an object, and `backend=None` uses stored shots only. `label`,
            `time`, `window` and their kin apply to the frame that `fit` gets, as in
            `Detector.set_columns`. A setting that has no effect gives a warning.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"load": range(60), "mode": ["day", "night"] * 30})
        >>> detector = make_detector(categorical="auto").fit(frame)
        >>> detector.predict(pd.DataFrame({"mode": ["test"], "load": [30]}))
        array([-1])
    """
    written = {} if isinstance(spec, Spec) or not spec else read_options(os.fspath(spec))
    spec = spec if isinstance(spec, Spec) else Spec().updated(written)
    splitting = [name for name in Data.model_fields if name not in (*READING, *WINDOWING)]
    if refused := [name for name in splitting if options.get(name) is not None]:
        raise QanomError(f"A detector takes no {refused[0]}: give the rows to fit and to predict.")
    objects = {
        name: options.pop(name)
        for name in ("feature_map", "protocol", "detector", "mitigation", "backend")
        if not isinstance(options.get(name, ""), str)
        and (is_circuit(options[name]) or options[name] or name == "backend")
    }
    if "feature_map" in objects and not isinstance(objects["feature_map"], type):
        objects["feature_map"] = as_feature_map(objects["feature_map"])
    spec = spec.updated(options)
    spec = spec.model_copy(update={"objects": spec.objects | objects})
    check_known(spec, written | options)
    backend = objects.get("backend", spec.acquisition.backend)
    if backend is not None and (placing := backend_options(spec)):
        backend = resolve_backend(backend, **placing)
    for name, owner in unused_settings(resolved(spec, ()), written | options).items():
        warnings.warn(f"The {owner} does not use {name}.", stacklevel=2)
    if skipped := [name for name in splitting if name in written]:
        warnings.warn(f"A detector does not use the spec's {', '.join(skipped)}.", stacklevel=2)
    if options.get("label") is not None and resolved(spec, ()).analysis.training == "auto":
        spec = spec.updated({"training": spec.analysis.training or "clean"})
    detector = build_detector(spec, backend, store)
    assert detector.kernel is not None
    detector.kernel.wait = wait
    # A spec describes a file, and the caller may have taken its features out already.
    strict = bool(options.keys() & {*READING})
    return detector.set_columns(**spec.data.reading(*WINDOWING), strict=strict)


def _taken(part: Any) -> dict[str, str]:
    if isinstance(part, StoredFeatureMap):
        return {name: name for name in part.facts["settings"]}
    kind: type = type(part)
    return settings_of(kind)


def measuring_settings(spec: Spec) -> set[str]:
    """Those that only a plug-in declares, and that choose which circuits run, or where."""
    parts, backend = dict(parts_of(spec)), backend_class(spec) if spec.extra else None
    names = {*_taken(parts["feature_map"]), *parts["protocol"].identity()}
    names |= set(settings_of(backend) if backend else ()) - {
        "wait_seconds",
        "retry_seconds",
        "max_circuits",
        "use_timeslot",
    }
    return names - SECTION_OF.keys()


def check_known(spec: Spec, given: Iterable[str]) -> None:
    """Refuse a given setting that neither qanom nor a chosen plug-in declares."""
    if not (unknown := spec.extra.keys() & set(given)):
        return
    known = {name for _, part in parts_of(spec) for name in _taken(part)}
    known |= {*settings_of(QuantumKernel), *settings_of(backend_class(spec) or object)}
    if unknown := unknown - known - set().union(*_OFFERED.values()):
        raise UnknownSettingError(
            f"There is no setting {min(unknown)!r}.{suggestion(min(unknown), known)}"
        )


def unused_settings(spec: Spec, given: Mapping[str, Any]) -> dict[str, str]:
    """The given settings that have no effect in a resolved spec, each with what passes it over."""
    options, listed = spec.options(), list(parts_of(spec))
    parts, taken = dict(listed), {name for _, part in listed for name in _taken(part)}
    titles = {kind: f"{options[kind]} {kind.replace('_', ' ')}" for kind in _OFFERED}
    titles |= {kind: type(parts[kind]).__name__ for kind in titles if spec.objects.get(kind)}
    owners = {n: titles[kind] for kind, names in _OFFERED.items() for n in names if n not in taken}
    if options["shots"] is None and options["backend"] != Spec().acquisition.backend:
        owners["backend"] = titles["protocol"]
    owners |= dict.fromkeys(parts["detector"].unused_parameters(), f"{spec.analysis.scorer} scorer")
    if parts["detector"].classical:
        quantum = ("protocol", "mitigation", "backend", *PROTOCOL_SETTINGS)
        owners |= dict.fromkeys(quantum, titles["detector"])
    return {name: owner for name, owner in owners.items() if given.get(name) is not None}


def resolved(spec: Spec, given: Iterable[str] | None = None) -> Spec:
    """With every default written out, so that a later release cannot change a stored run.

    Settings that no chosen plug-in takes become None. Unknown ones among `given` are refused.
    """
    check_known(spec, spec.extra if given is None else given)
    options, found = spec.options(), dict[str, list[Any]]()
    for kind, part in parts_of(spec):
        values = part.identity() if kind == "protocol" else {}
        for name, own in _taken(part).items():
            stored = isinstance(part, StoredFeatureMap)
            value = options.get(name) if stored else values.get(own, getattr(part, own, None))
            if name not in _OF_EVERY_DETECTOR and isinstance(value, _PLAIN):
                found.setdefault(name, []).append(value)
    written: dict[str, Any] = {name: None for names in _OFFERED.values() for name in names}
    # Two plug-ins that share a setting keep their own defaults.
    written |= {n: v[0] if v.count(v[0]) == len(v) else options.get(n) for n, v in found.items()}
    detector = build_detector(spec, None, None)
    written["preprocessing"] = detector.preprocessing_for(detector.build_kernel())
    if spec.acquisition.protocol is None:
        written["protocol"] = detector.default_protocol
    return spec.updated(written).model_copy(update={"objects": spec.objects})


def for_split(spec: Spec, split: Split) -> Spec:
    """A command knows from how it was called whether its training rows are clean."""
    if spec.analysis.training != "auto":
        return spec
    return spec.updated({"training": "unlabelled" if split.scores_itself else "clean"})


def detector_defaults(spec: Spec) -> dict[str, Any]:
    """Those of the spec's detector. For one that only a run names, none are known."""
    if "detector" in spec.objects:
        return {}
    parameters = inspect.signature(kind := detector_class(spec)).parameters
    own = settings_of(kind).items()
    return {name: parameters[p].default for name, p in own if name not in _OF_EVERY_DETECTOR}
