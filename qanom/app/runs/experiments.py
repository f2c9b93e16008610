"""A run's experiments, made again from their records. No code that a run names is imported."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from qanom.app.runs.opening import Run
from qanom.app.settings.declared import configured
from qanom.core.plugins import registered
from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap
from qanom.feature_maps.stored import is_built_in
from qanom.lab.experiment import Experiment
from qanom.lab.session import Session
from qanom.lab.usage import Usage
from qanom.mitigation.twirl_plan import Twirls
from qanom.protocols import SampledProtocol
from qanom.protocols.local_bases import LocalBasisProtocol
from qanom.records import Template, Variant


def built_in_map(run: Run, facts: dict[str, Any]) -> FeatureMap | None:
    """The feature map of an experiment's record, unless only its author's code can make it."""
    kind = registered(FeatureMap).get(facts["feature_map"]["name"])
    feature_map = configured(kind, facts["feature_map"]) if kind else None
    if feature_map is None or feature_map.identity() != facts["feature_map"]:
        return None
    return feature_map if is_built_in(feature_map) or run.spec is None else None


class StoredExperiment(Experiment):
    """Enough of an experiment to store the results of its jobs, and to tell what they ran."""

    def __init__(self, run: Run, session: Session, facts: dict[str, Any]) -> None:
        self._facts, feature_map = facts, built_in_map(run, facts)
        protocol = _protocol_of(facts)
        self.has_map = feature_map is not None
        self.has_protocol = not isinstance(protocol, _UnknownProtocol)
        twirled: dict[str, Any] = next((v for v in facts.get("variants", ()) if "twirls" in v), {})
        protocol = Twirls(twirled.get("twirls", 0), "dealt" in twirled).measuring(protocol)
        feature_map = feature_map or _UnknownMap(self.template.n_symbols["x"])
        super().__init__(session, feature_map, protocol, facts["n_qubits"], facts["seed"], Usage())

    @cached_property
    def facts(self) -> dict[str, Any]:
        return self._facts

    @property
    def n_qubits(self) -> int:
        return self._facts["n_qubits"]

    @cached_property
    def template(self) -> Template:
        return stored_template(self._facts)


def stored_template(facts: dict[str, Any]) -> Template:
    """That of an experiment's record."""
    return Template(
        facts["template"],
        partial(_circuit_of, facts["circuit_json"]),
        facts["n_qubits"],
        facts["n_measured"],
        {slot: sum(name[0] == slot for name in facts["symbols"]) for slot in "xyu"},
        variants=tuple(map(Variant, facts.get("variants", ()))),
    )


def _circuit_of(text: str | None) -> Any:
    import cirq

    if text is None:
        raise QanomError("The circuit has a gate that only its author's code can make.")
    return cirq.read_json(json_text=text)


def _protocol_of(facts: dict[str, Any]) -> SampledProtocol:
    kind = registered(SampledProtocol).get(facts["protocol"]["name"])
    if kind is not None and kind.__module__.startswith("qanom.protocols."):
        return configured(kind, facts["protocol"])
    return _UnknownProtocol(facts)


class _UnknownMap(FeatureMap):
    """A job's shape does not depend on its values."""

    def __init__(self, n_symbols: int) -> None:
        self.n_symbols = n_symbols

    def circuit(self, n_features: int, slot: str = "x") -> NoReturn:
        raise NotImplementedError

    def parameters(self, angles: np.ndarray) -> np.ndarray:
        return np.full((len(angles), self.n_symbols), np.nan)


class _UnknownProtocol(SampledProtocol):
    """Its outcomes are stored as they come."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self.facts, self.shots = facts, 1

    def n_measured(self, n_qubits: int) -> int:
        return self.facts["n_measured"]

    def describe_settings(self, values: np.ndarray) -> dict[str, tuple[tuple[str, ...], Any]]:
        of_states = self.facts["protocol"]["name"] == "pauli-bases"
        return LocalBasisProtocol.describe_settings(self, values) if of_states else {}

    def _layout(self, feature_map: FeatureMap, n_features: int) -> NoReturn:
        raise NotImplementedError

    def estimate(self, request: Any) -> NoReturn:
        raise NotImplementedError
