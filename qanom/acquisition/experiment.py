"""An experiment: one template on one backend under one seed. Its shots never mix with another's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from qanom.acquisition.corrections import lane_corrections
from qanom.acquisition.prices import Budget
from qanom.acquisition.session import Session
from qanom.acquisition.usage import Usage
from qanom.backends import Backend
from qanom.calibration.lanes import lanes_of
from qanom.errors import DamagedRunError, QanomError
from qanom.feature_maps import FeatureMap
from qanom.identity import digest
from qanom.protocols import SampledProtocol
from qanom.records import Block, Shots, Template, Variant
from qanom.simulation.lowering import gates_as_json, gates_from_json, lower
from qanom.simulation.stock import circuit_text
from qanom.store import Document
from qanom.store.catalog import Catalog, Match
from qanom.store.folder import now


def with_stored_gates(template: Template, session: Session) -> Template:
    """The template with its lowered gates, which the run keeps so that Cirq is not needed again."""
    if template.key not in session.templates:

        def describe() -> Document:
            lowered = lower(template)
            return Document({"lowered": lowered and gates_as_json(lowered)})

        store = session.store
        if store.persistent or getattr(store, "parent", None):
            stored = store.remember("gates", template.key, describe).description["lowered"]
            template = replace(template, lowered=stored and gates_from_json(stored))
        if template.law:
            preparation = with_stored_gates(template.law.preparation, session)
            template = replace(template, law=replace(template.law, preparation=preparation))
        session.templates[template.key] = template
    return session.templates[template.key]


def lost_calibration(key: str) -> DamagedRunError:
    return DamagedRunError(
        f"The readout calibration {key} is missing from the run. Restore it from a copy, or run "
        "again with the backend to measure anew."
    )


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
    def n_lanes(self) -> int:
        return self.backend.n_lanes(self.template) if self.session.backend else 1

    @property
    def order_key(self) -> str:
        """Names the record of its backend's bit-order check."""
        return digest(self.facts["backend"])

    @cached_property
    def _bare_template(self) -> Template:
        template = self.protocol.template(self.feature_map, self.n_features)
        return reduce(Template.varied, self.variants, template)

    @cached_property
    def template(self) -> Template:
        backend, template = self.session.backend, self._bare_template
        if backend is not None and backend.interprets:
            return with_stored_gates(template, self.session)
        return self.session.templates.setdefault(template.key, template)

    @property
    def is_begun(self) -> bool:
        """Whether the store knows these circuits, from any backend."""
        store = self.session.store
        if store.persistent or self.session.backend is None:
            return bool(self._stored_alike())
        # A plan is made in memory, for the run that is its parent.
        stores = filter(None, (store, getattr(store, "parent", None)))
        return any(one.names(s, self.key) for one in stores for s in ("segments", "pending"))

    def _stored_alike(self) -> list[dict[str, Any]]:
        """The stored experiments that differ from this one in their backend at most."""
        store, known = self.session.store, self.session.experiments
        names = store.names("records", "experiment-")
        known.update({name: store.get(name).description for name in names if name not in known})
        stored = [known[name] for name in names]
        wanted = self._bare_template.key, self.seed
        return [facts for facts in stored if (facts["template"], facts["seed"]) == wanted]

    @cached_property
    def facts(self) -> dict[str, Any]:
        backend, template = self.session.backend, self._bare_template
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
        """What cannot be told apart is not shared."""
        marks = self.backend.marks()
        stored = self.session.store.record("experiment", key) if marks else None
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

    def register(self) -> None:
        """Store the experiment's description, with its circuit, before its first shots."""
        store, backend = self.session.store, self.session.backend
        if backend is None or not store.persistent:
            return
        if store.names("records", f"experiment-{self.key}-"):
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
        """Stored settings take the place of drawn ones, which another NumPy might draw anew."""
        values = self.protocol.setting_values(self.n_qubits, count, self.seed).copy()
        for header in self.catalog.headers if values.size else ():
            wanted = header.settings < count
            values[header.settings[wanted]] = header.setting_values[wanted]
        return values

    def blocks(self, match: Match, shots: Shots, redraw: int | None = None) -> Iterator[Block]:
        """One block for each lane that a segment's circuits ran on, with its own calibration."""
        facts = match.header.description
        if facts["readout"] is None:
            yield Block(match.items, match.settings, shots)
            return
        if (record := self.session.store.record("readout", facts["readout"])) is None:
            raise lost_calibration(facts["readout"])
        self._count(facts["readout"], record)
        if self.order_key not in self.usage:
            self._count(self.order_key, self.session.store.record("order", self.order_key))
        settings = match.header.settings[match.columns] // self._bare_template.n_shares
        corrections, keys = (
            lane_corrections(record, settings, redraw),
            match.header.keys[match.rows],
        )
        # The first format gave out lanes by position.
        lanes = (
            lanes_of(keys, facts["lanes"]) if "lanes" in facts else match.rows % len(corrections)
        )
        for lane in np.unique(lanes).tolist():
            on_lane = np.flatnonzero(lanes == lane)
            own = shots.take(on_lane, slice(None))
            yield Block(match.items[on_lane], match.settings, own, **corrections[lane])

    def _count(self, key: str, record: Document | None) -> None:
        """Circuits that hold no row count once for all lanes, as the device runs them."""
        if record is not None:
            parts = [record[name][0] for name in ("shots", "reference_shots") if name in record]
            shots = np.concatenate(parts)
            self.usage.add_shots(key, shots.shape, slice(None), shots, True)
