"""Where samples are measured: the backend, the store, the limits, and the circuits' variants."""

from __future__ import annotations

import datetime
import numbers
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from qanom.backends import Backend
from qanom.core import progress
from qanom.core.identity import digest, mix
from qanom.core.limits import check_choice, check_count
from qanom.devices.simulation.ideal import IdealSimulator
from qanom.devices.simulation.mps import BondLimit
from qanom.errors import MissingShotsError, QanomError
from qanom.feature_maps import FeatureMap
from qanom.feature_maps.stored import symbol_values
from qanom.lab.dispatch import acquire
from qanom.lab.experiment import Experiment, Terms, with_stored_gates
from qanom.lab.forms import compact_bytes
from qanom.lab.needs import Need, Needs, needs_of
from qanom.lab.prices import Budget, Tariff, check_amount
from qanom.lab.reader import Reader, Unmeasured
from qanom.lab.samples import Samples
from qanom.lab.schedule import Schedule
from qanom.lab.session import CACHE_BYTES, Session
from qanom.lab.usage import Usage
from qanom.mitigation import Mitigation, choose_mitigations, techniques_of
from qanom.mitigation.techniques import techniques_for
from qanom.mitigation.twirl_plan import Pooled, Twirls, check_twirls
from qanom.protocols import Protocol, SampledProtocol
from qanom.protocols.base import Request, ShotSource
from qanom.records import Variant
from qanom.store import Document, FolderStore, Store
from qanom.store.folder import timestamp

PLACEMENT = ("lanes", "pin_qubits", "exclude_qubits")


@dataclass(eq=False, repr=False, kw_only=True)
class LabSettings:
    """What every estimator that takes shots is told, beside its backend and its store.

    Args:
        mitigation: "auto", "none", or names such as "readout+purity". A list may also hold
            `Mitigation` objects.
        max_shots: A limit on all the shots in the store, or without a store on those of this
            estimator and its clones. Lanes share a shot. A backend that may cost money needs this
            or `max_cost`.
        batch_size: The most circuits in one job, if fewer than the backend takes.
        decoupling: Whether waiting qubits get echo pulses.
        noise_factors: Such as (1, 3, 5). Each circuit is folded to that many times its gates, each
            time with all of its shots, and the values are extrapolated to no noise.
        extrapolation: The curve through them: "richardson", "quadratic" or "linear".
        wait: With False, jobs are submitted and `PendingJobsError` is raised. The same call
            collects them later, from any process that has the store.
        since: A date and time. Shots from before it are not used, but measured anew.
        max_cost: A limit like `max_shots` on what those shots cost, at the prices given.
        price_per_job: Your price of one job, in any currency. The prices add up.
        price_per_shot: Your price of one shot, as the device runs it.
        price_per_second: Your price of one second of device time.
        shot_rate: Shots a second, for device time. By default from the device's own delay between
            shots and the circuit's length, and 5,000 where it states neither.
        circuit_seconds: The device time to load one circuit. By default none.
        price_per_circuit: Your price of one circuit, as the device runs it.
        price_per_gate: Your price of one gate in one shot, or a pair: for one qubit and for two.
        minimum_per_job: The least that a job costs.
        lanes: How many circuits a device runs side by side, or "auto" to fill the chip.
        pin_qubits: The device's qubits to use, by name.
        exclude_qubits: Those never to use.
    """

    decoupling: bool = False
    noise_factors: Sequence[float] | None = None
    extrapolation: str = "richardson"
    wait: bool = True
    since: datetime.datetime | str | None = None
    max_cost: float | None = None
    price_per_job: float | None = None
    price_per_shot: float | None = None
    price_per_second: float | None = None
    shot_rate: float | None = None
    circuit_seconds: float | None = None
    price_per_circuit: float | None = None
    price_per_gate: float | tuple[float, float] | None = None
    minimum_per_job: float | None = None
    lanes: int | str | None = None
    pin_qubits: Sequence[Any] | None = None
    exclude_qubits: Sequence[Any] | None = None


@dataclass(eq=False, repr=False)
class Lab(LabSettings):
    """Measures what is missing."""

    session: Session
    usage: Usage
    # An estimator declares these itself, since their places and defaults differ.
    mitigation: str | Sequence[str | Mitigation] = "auto"
    max_shots: int | None = None
    keep: str = "bitstrings"
    batch_size: int | None = None
    random_state: int = 0
    twirls: int | Literal["auto"] = "auto"

    @property
    def backend(self) -> Backend | None:
        return self.session.backend

    @property
    def store(self) -> Store:
        return self.session.store

    @cached_property
    def budget(self) -> Budget:
        max_shots = None if self.max_shots is None else int(self.max_shots)
        return Budget(max_shots, self.max_cost, Tariff.of(vars(self)))

    def ideal_simulator(self) -> IdealSimulator:
        """What simulates a kernel that takes no shots. Without a backend, the run's own does."""
        if self.backend is not None:
            return self.backend.ideal_simulator()
        facts = [record.description for record in self.store.records("bond")]
        return (
            IdealSimulator(BondLimit(**facts[0]["limit"]), facts[0]["always_mps"])
            if facts
            else IdealSimulator()
        )

    def simulated(self, samples: Samples, compute: Callable[..., np.ndarray]) -> np.ndarray:
        """`compute(simulator, preparation, parameters)`, for a protocol that takes no shots."""
        feature_map, points, simulator = samples.feature_map, samples.points, self.ideal_simulator()
        template = with_stored_gates(feature_map.preparation(samples.n_features), self.session)
        self.usage.add_states(mix(int(template.key, 16), points.keys))
        progress.advance(len(points))
        found = compute(simulator, template, symbol_values(feature_map, points, self.store))
        self.usage.add_discarded(simulator.discarded)
        if simulator.limit != BondLimit():
            facts = {"limit": asdict(simulator.limit), "always_mps": simulator.always_mps}
            record = Document(facts | {"discarded_weight": simulator.discarded})
            self.store.remember("bond", digest(template.key, points.keys), lambda: record)
        return found

    def couplers(self, n_qubits: int) -> list[list[int]]:
        """Those among that many good, connected qubits of the device. The run keeps them."""

        def chosen() -> Document:
            if (pairs := self.backend and self.backend.couplers(n_qubits)) is None:
                raise QanomError(
                    "--entanglement device needs a backend that lists its couplers, such as "
                    "willow_pink or ibm:fake_fez. Take line, or name such a backend."
                )
            return Document({"choice": "couplers", "couplers": pairs})

        key = digest(["couplers", int(n_qubits)])
        return self.store.remember("choice", key, chosen).description["couplers"]

    def with_backend(self, backend: Backend) -> Lab:
        """It keeps the store, and what was spent."""
        return replace(self, session=self.session.successor(backend, self.store, {}))

    def check(self, protocol: Protocol) -> None:
        """Refuse settings that make no sense, before anything runs."""
        protocol.check()
        self.techniques(protocol)
        check_twirls(self.twirls, getattr(protocol, "shots", None))
        check_choice("keep", self.keep, ("bitstrings", "counts"))
        check_count("random_state", self.random_state, 0, 2**63)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, 1, 2**31)
        limit = 0 if self.max_shots is None else self.max_shots
        if not (isinstance(limit, numbers.Real) and 0 <= float(limit) < np.inf):
            raise QanomError(f"max_shots must be a number of shots, not {self.max_shots!r}.")
        check_amount("max_cost", self.max_cost)
        Tariff.of(vars(self))

    def techniques(self, protocol: Protocol) -> list[Mitigation]:
        own = techniques_for(self.decoupling, self.noise_factors, self.extrapolation)
        return techniques_of(self.mitigation, protocol) + own

    def experiments(
        self, protocol: SampledProtocol, feature_map: FeatureMap, n_features: int
    ) -> list[Experiment]:
        """One for each variant of the circuit."""
        since = None if self.since is None else timestamp(self.since)
        terms = Terms(self.keep, self.budget, self.batch_size, self.wait, since)
        common = n_features, int(self.random_state), self.usage, terms
        every = list(product(*(each.variants() for each in self.techniques(protocol))))

        def under(twirls: Twirls, variants: tuple[Variant, ...] = every[0]) -> Experiment:
            measured, variants = twirls.measuring(protocol), (*variants, twirls.variant)
            return Experiment(self.session, feature_map, measured, *common, variants)

        twirls = Twirls.chosen(
            self.twirls, protocol, self.backend, lambda t: under(t).is_begun, self.session.twirls
        )
        return [under(twirls, variants) for variants in every]

    def needs(self, protocol: Protocol, blocks: Sequence[tuple[Samples, Samples]]) -> Needs:
        """The circuits behind blocks of rows and columns, which all share their points."""
        first = blocks[0][0]
        if not (isinstance(protocol, SampledProtocol) and protocol.takes_shots):
            return Needs(states=len(first.points))
        sides = [(rows.of_sample, columns.of_sample) for rows, columns in blocks]
        experiments = self.experiments(protocol, first.feature_map, first.n_features)
        return sum((needs_of(each, first.points, sides) for each in experiments), Needs())

    def schedule(self, needs: Needs) -> Schedule:
        """The jobs that `measure` would send now, readout calibrations included."""
        return Schedule.of(self.session, needs)

    def measure(self, needs: Needs, later: Needs | None = None) -> None:
        """Measure, in one round, those of `needs` that are not stored.

        Nothing is sent unless the budget also covers `later`, the forecast of the next round.
        """
        session, backend = self.session, self.backend
        if backend is not None and backend.can_draw_again:
            room = CACHE_BYTES // 2 if session.with_room() is session else 0
            if sum(compact_bytes(need.experiment, need.cost) for need in needs) > room:
                # It would be read back from the disk, so each block is drawn as it is used.
                self.schedule(needs).check(later)
                return
        acquire(session, needs, later)

    def requests(
        self,
        protocol: SampledProtocol,
        rows: Samples,
        columns: Samples,
        reading: str | None = None,
    ) -> list[Request]:
        """A block's shots for each variant. Neither side repeats a point.

        What is lacking is measured, unless the protocol's method `reading` refuses its settings.
        """
        lab = replace(self, session=self.session.with_room())
        corrections = [each.correct for each in self.techniques(protocol)]
        experiments = lab.experiments(protocol, rows.feature_map, rows.n_features)
        readers = [Reader(experiment, corrections) for experiment in experiments]
        pools, noisy = list(map(Pooled, readers)), experiments[0].noisy
        requests = [self.request(protocol, rows, columns, pool, noisy) for pool in pools]
        plans = zip(readers, (pool.spread(requests[0].plan) for pool in pools), strict=True)
        if lacking := [(reader, plan) for reader, plan in plans if not reader.find(plan).complete]:
            if reading:
                self.check_reading(protocol, rows.feature_map, rows.n_features, reading)
            needs = Needs(tuple(Need.of(reader.experiment, plan) for reader, plan in lacking))
            measured = acquire(lab.session, needs)
            if len(lacking) == 1:
                lacking[0][0].expect(measured)
        if protocol.is_settled(rows.n_qubits, noisy):
            return requests
        # Every block of an experiment must be read alike, so the first one's choice stands.
        choose = partial(protocol.choices, requests[0])
        key = digest(["reading", experiments[0].key])
        chosen = self.store.remember("reading", key, lambda: Document(choose())).description
        return [request.read_by(clone(protocol).set_params(**chosen)) for request in requests]

    def request(
        self, protocol: Protocol, rows: Samples, columns: Samples, source: ShotSource, noisy: bool
    ) -> Request:
        sides = rows.points, rows.of_sample, columns.of_sample
        chosen, seed = choose_mitigations(self.mitigation, protocol), int(self.random_state)
        return Request(protocol, source, *sides, chosen, rows.n_qubits, noisy, seed)

    def check_reading(
        self, protocol: SampledProtocol, feature_map: FeatureMap, n_features: int, reading: str
    ) -> None:
        """Have that method of the protocol refuse its settings now, and not once shots are paid."""
        source = Unmeasured(self.experiments(protocol, feature_map, n_features)[0])
        one = Samples.of(feature_map, np.zeros((1, n_features)))
        with suppress(MissingShotsError):
            getattr(protocol, reading)(self.request(protocol, one, one, source, True))


_SETTINGS = {each.name for each in fields(Lab)} - {"session", "usage"}


class UsesLab(LabSettings, BaseEstimator):
    """An estimator that hands its parameters to a `Lab`. Its clones share shots and limits."""

    backend: Any
    store: str | os.PathLike[str] | Store | None

    @property
    def lab(self) -> Lab:
        """As its parameters are now."""
        settings = {name: value for name, value in vars(self).items() if name in _SETTINGS}
        return Lab(self._shared_session(), self.usage, **settings)

    @property
    def usage(self) -> Usage:
        """The circuits and shots behind all that it has computed."""
        if not hasattr(self, "_usage"):
            self._usage = Usage()
        return self._usage

    def spending(self) -> dict[str, Any]:
        """The jobs, device time and cost of all that the store has sent, as `plan` counts them.

        Without a store it covers what this estimator and its clones have sent under a limit.
        """
        lab = self.lab
        return lab.budget.tariff.figures(lab.session.ledger.spent())

    def for_planning(self) -> Self:
        """A clone that leaves the run folder as it is."""
        twin = clone(self)
        if isinstance(store := self.lab.store, FolderStore):
            twin.store = store.reader()
        return twin

    def _shared_session(self) -> Session:
        placement = {name: v for name in PLACEMENT if (v := getattr(self, name)) is not None}
        session: Session | None = getattr(self, "_session", None)
        if session is None or not session.serves(self.backend, self.store, placement):
            start = Session if session is None else session.successor
            session = self._session = start(self.backend, self.store, placement)
        return session

    def __sklearn_clone__(self) -> Self:
        shared = {"backend": self.backend, "store": self.store}
        own = type(self)(**self.get_params(deep=False) | dict.fromkeys(shared))
        twin = BaseEstimator.__sklearn_clone__(own).set_params(**shared)
        twin._session = self._shared_session()
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state["max_shots"] is not None or state["max_cost"] is not None:
            state["_session"] = self._shared_session()
        elif not (self.usage.circuits or self.usage.new.circuits):
            state.pop("_session", None)  # nothing of its own to carry
        return state
