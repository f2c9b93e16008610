"""An experiment: one template on one backend under one seed. Its shots never mix with another's."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from qanom.backends import Backend
from qanom.core.identity import digest
from qanom.devices.simulation.lowering import gates_as_json, gates_from_json, lower
from qanom.devices.simulation.stock import circuit_text
from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap
from qanom.lab.prices import Budget
from qanom.lab.session import Session
from qanom.lab.usage import Usage
from qanom.protocols import SampledProtocol
from qanom.records import Template, Variant
from qanom.store import Document, Store
from qanom.store.catalog import Catalog
from qanom.store.folder import now


def with_stored_gates(template: Template, session: Session) -> Template:
    """The template with its lowered gates, which the run keeps so that Cirq is not needed again."""
    if template.key not in session.templates:

        def describe() -> Document:
            lowered = lower(template)
            return Document({"lowered": lowered and gates_as_json(lowered)})

        store = session.store
        if store.persistent or store.parent:
            stored = store.remember("gates", template.key, describe).description["lowered"]
            template = replace(template, lowered=stored and gates_from_json(stored))
        if template.law:
            preparation = with_stored_gates(template.law.preparation, session)
            template = replace(template, law=replace(template.law, preparation=preparation))
        session.templates[template.key] = template
    return session.templates[template.key]


@dataclass(frozen=True)
class Terms:
    """How shots are taken. None of it changes which circuits they are."""

    keep: str = "bitstrings"
    budget: Budget = field(default_factory=Budget)
    batch_size: int | None = None
    wait: bool = True
    # Shots from before this time, in UTC, do not count.
    since: str | None = None

    def __post_init__(self) -> None:
        if self.since is not None and self.since > now():
            raise QanomError(
                f"since is {self.since}, which is yet to come, so no shot would count. Give a "
                "time in the past. Without a zone it is local."
            )


@dataclass(eq=False)
class Experiment:
    session: Session
    feature_map: FeatureMap
    protocol: SampledProtocol
    n_features: int
    seed: int
    usage: Usage
    terms: Terms = field(default_factory=Terms)
    variants: tuple[Variant, ...] = ()
    _readouts: dict[str, str] = field(default_factory=dict, init=False)

    @property
    def store(self) -> Store:
        return self.session.store

    @property
    def backend(self) -> Backend:
        assert self.session.backend is not None
        return self.session.backend

    @property
    def noisy(self) -> bool:
        return self.facts["noisy"]

    @property
    def n_qubits(self) -> int:
        return self.feature_map.n_qubits(self.n_features)

    @property
    def n_measured(self) -> int:
        return self.protocol.n_measured(self.n_qubits)

    @property
    def n_lanes(self) -> int:
        return self.backend.n_lanes(self.template) if self.session.backend else 1

    @property
    def order_key(self) -> str:
        """Names the record of its backend's bit-order check."""
        return digest(self.facts["backend"])

    @cached_property
    def bare_template(self) -> Template:
        """Without its lowered gates."""
        template = self.protocol.template(self.feature_map, self.n_features)
        return reduce(Template.varied, self.variants, template)

    @cached_property
    def template(self) -> Template:
        backend, template = self.session.backend, self.bare_template
        if backend is not None and backend.interprets:
            return with_stored_gates(template, self.session)
        return self.session.templates.setdefault(template.key, template)

    @property
    def is_begun(self) -> bool:
        """Whether the store knows these circuits, from any backend."""
        if self.store.persistent or self.session.backend is None:
            return bool(self._stored_alike())
        # A plan is made in memory, for the run that is its parent.
        stores = filter(None, (self.store, self.store.parent))
        return any(one.names(s, self.key) for one in stores for s in ("segments", "pending"))

    def _stored_alike(self) -> list[dict[str, Any]]:
        """The stored experiments that differ from this one in their backend at most."""
        stored = map(self.store.description, self.store.names("records", "experiment-"))
        wanted = self.bare_template.key, self.seed
        return [facts for facts in stored if (facts["template"], facts["seed"]) == wanted]

    @cached_property
    def facts(self) -> dict[str, Any]:
        backend, template = self.session.backend, self.bare_template
        if backend is not None:
            key = digest([template.key, backend.identity(), self.seed])
            self._check_marks(key)
            return {
                "key": key,
                "template": template.key,
                "seed": self.seed,
                "backend": backend.identity(),
                "noisy": backend.noisy,
                "feature_map": self.feature_map.identity(),
                "protocol": self.protocol.identity(),
                "n_qubits": self.n_qubits,
                "n_measured": template.n_measured,
                "variants": [dict(variant.identity) for variant in template.variants],
                "marks": backend.marks(),
            }
        alike = self._stored_alike()
        if len(alike) > 1:
            names = ", ".join(facts["backend"]["name"] for facts in alike)
            raise QanomError(f"The store has these circuits from {names}. Name the backend.")
        return alike[0] if alike else {"key": "absent", "noisy": False}

    def _check_marks(self, key: str) -> None:
        """Refuse stored shots of an unlabelled sampler that may have been another machine."""
        marks = self.backend.marks()
        stored = self.store.record("experiment", key) if marks else None
        known = stored.description.get("marks", marks) if stored else marks
        if differing := sorted(n for n in marks.keys() & known.keys() if marks[n] != known[n]):
            raise QanomError(
                f"The store has these circuits from a sampler of the same class, but with another "
                f"{', '.join(differing)}. If it is the same machine, set that as it was. If not, "
                "use another store, or give this one a name: SamplerBackend(sampler, label=...)."
            )

    @property
    def key(self) -> str:
        return self.facts["key"]

    @property
    def catalog(self) -> Catalog:
        return self.session.catalog(self.key)

    def readout(self, key: str) -> Document | None:
        """A stored calibration. Every segment asks for one, so the run is not listed for each."""
        if key not in self._readouts:
            names = self.store.names("records", "readout-")
            self._readouts = {name.split("-")[1]: name for name in reversed(names)}
        return self.store.get(self._readouts[key]) if key in self._readouts else None

    def register(self) -> None:
        """Store the experiment's description, with its circuit, before its first shots."""
        store, backend = self.store, self.session.backend
        if backend is None or not store.persistent or store.has_record("experiment", self.key):
            return
        if backend.paid and (alike := self._stored_alike()):
            raise QanomError(
                f"The store has these circuits from the backend {alike[0]['backend']}, and this "
                f"one is {self.facts['backend']}. If they are one device, give the sampler the "
                "same label each time: SamplerBackend(sampler, label=...). If not, use another "
                "store."
            )
        described = self.facts | {"symbols": self.template.symbols, **circuit_text(self.template)}
        store.remember("experiment", self.key, lambda: Document(described))

    def setting_values(self, count: int) -> np.ndarray:
        """Stored settings override drawn ones, since another NumPy might draw other values."""
        values = self.protocol.setting_values(self.n_qubits, count, self.seed).copy()
        for header in self.catalog.headers if values.size else ():
            wanted = header.settings < count
            values[header.settings[wanted]] = header.setting_values[wanted]
        return values
