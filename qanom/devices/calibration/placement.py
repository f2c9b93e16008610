"""Chooses the qubits on which a routed circuit is predicted to do best."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from cachetools import LRUCache, cached

from qanom.core.identity import digest
from qanom.devices.calibration.regions import best_line, best_patch
from qanom.devices.calibration.snapshot import QubitMetrics, Snapshot
from qanom.errors import QanomError

Lanes = int | Literal["auto"]

# Partial placements kept at each step. Up to six qubits in a line, that is all that a chip has.
_BEAM_WIDTH = 20_000
# From this many sites on, a beam may run into dead ends, so lines and patches are sought whole.
_WIDE = 17
# The gates of a typical circuit, for each qubit and for each coupler.
_USUAL_PULSES, _USUAL_ENTANGLERS = 8, 4
# Outweighs any real loss, so that a placement holds as many pinned qubits as it can.
_PIN_REWARD = 1e6
# "auto" takes a lane whose fidelity is at least this share of the best lane's.
_WEAKEST_LANE = 0.5
# Placements that a packing chooses from: the best few that hold each qubit.
_CANDIDATES_A_QUBIT = 24


@dataclass(frozen=True)
class Workload:
    """What a circuit asks of each of its sites, the places that become qubits."""

    pulses: np.ndarray
    idle_pulse_layers: np.ndarray
    idle_entangler_layers: np.ndarray
    entanglers: Mapping[tuple[int, int], int]
    measured: Sequence[int]


class Chip:
    """A snapshot's errors as losses, -log(fidelity), which add up over a circuit."""

    def __init__(
        self, snapshot: Snapshot, exclude: Sequence[str] = (), pin: Sequence[str] = ()
    ) -> None:
        self.snapshot, self.names = snapshot, list(snapshot.qubits)
        if unknown := [name for name in (*exclude, *pin) if name not in snapshot.qubits]:
            raise QanomError(
                f"{snapshot.device} has no qubit {unknown[0]!r}. "
                f"Its qubits are named like {self.names[0]!r}."
            )
        if both := sorted(set(exclude) & set(pin)):
            raise QanomError(f"Qubit {both[0]} is both excluded and pinned.")
        self.usable, self.pinned = ~np.isin(self.names, exclude), np.isin(self.names, pin)
        qubits = snapshot.qubits.values()
        self._pulse = _losses(qubit.gate_error for qubit in qubits)
        self._readout = _losses(qubit.readout_error for qubit in qubits)
        self._decay = _losses(_decay_per_nano(qubit, snapshot.one_qubit_nanos) for qubit in qubits)
        # Infinite between qubits that are not coupled. Where other pairs are calibrated, a pair
        # that is not has no working gate, and IBM marks such a pair by an error of 1.
        self.coupling = np.full((len(self.names),) * 2, np.inf)
        calibrated = [coupler for coupler in snapshot.couplers if coupler.gate_error is not None]
        couplers = [
            coupler for coupler in calibrated or snapshot.couplers if coupler.gate_error != 1
        ]
        losses = _losses(coupler.gate_error for coupler in couplers)
        for coupler, loss in zip(couplers, losses, strict=True):
            a, b = map(self.names.index, coupler.qubits)
            self.coupling[a, b] = self.coupling[b, a] = loss

    def allowed(self, needed: int) -> np.ndarray:
        """The qubits to choose from: the pinned ones if they are enough, and else all usable."""
        return self.pinned if self.pinned.sum() >= needed else self.usable

    def place(self, workload: Workload, lanes: Lanes) -> list[list[str]] | None:
        """Each site's qubit in each of `lanes` disjoint placements, best first, if they fit."""
        allowed = self.allowed((1 if lanes == "auto" else lanes) * len(workload.pulses))
        site_loss = np.where(allowed, self._site_losses(workload), np.inf)
        if lanes == "auto":
            chosen = self._fill(workload, site_loss, _WEAKEST_LANE)
        else:
            chosen = self._best_first(workload, site_loss - _PIN_REWARD * self.pinned, lanes)
            if len(chosen) < lanes:
                chosen = self._fill(workload, site_loss, 0)[:lanes]
                chosen = chosen if len(chosen) == lanes else []
        holds_pins = allowed is self.pinned or np.isin(np.flatnonzero(self.pinned), chosen).all()
        if not (chosen and holds_pins):
            return None
        return [[self.names[qubit] for qubit in qubits] for qubits in chosen]

    def _best_first(
        self, workload: Workload, site_loss: np.ndarray, most: int, worst: float = np.inf
    ) -> list[np.ndarray]:
        """Takes the best placement on the qubits that are left, again and again."""
        site_loss, chosen = site_loss.copy(), []
        for _ in range(most):
            placements, losses = self._search(workload, site_loss)
            if not len(losses) or losses[0] > worst:
                break
            site_loss[:, placements[0]] = np.inf
            chosen.append(placements[0])
        return chosen

    def _fill(self, workload: Workload, site_loss: np.ndarray, weakest: float) -> list[np.ndarray]:
        """Disjoint placements with the largest sum of fidelities, as a set-packing problem.

        Taking the best first strands qubits between the lanes: a third of a heavy-hex chip.
        """
        from scipy.optimize import Bounds, LinearConstraint, milp

        placements, losses = self._search(workload, site_loss)
        if not len(losses):
            return []
        worst = losses[0] - np.log(weakest) if weakest else np.inf
        # The search may not reach all of the chip, so the plain packing is among the candidates.
        plain = self._best_first(workload, site_loss, len(self.names), worst)
        placements = placements[losses <= worst]
        placements = placements[np.sort(np.unique(np.sort(placements), True, axis=0)[1])]
        holds = (placements[:, :, None] == np.arange(len(self.names))).any(axis=1)
        among_best = (holds & (holds.cumsum(axis=0) <= _CANDIDATES_A_QUBIT)).any(axis=1)
        placements = np.vstack([placements[among_best], plain])
        holds = (placements[:, :, None] == np.arange(len(self.names))).any(axis=1)
        worth = np.exp(losses[0] - [self._loss(workload, site_loss, on) for on in placements])
        # Pinned qubits must be used, unless there are so many that no others are allowed.
        pinned = self.pinned & np.isfinite(site_loss[0, ~self.pinned]).any()
        # The limit counts nodes, not seconds, so that every machine finds the same lanes.
        packing = milp(
            -worth if weakest else -1 - worth / len(self.names),
            integrality=np.ones(len(worth)),
            bounds=Bounds(0, 1),
            constraints=LinearConstraint(holds.T.astype(float), pinned.astype(float), 1),
            options={"node_limit": 1, "mip_rel_gap": 0.02},
        )
        taken = np.flatnonzero(packing.x > 0.5) if packing.x is not None else np.empty(0, int)
        if len(taken) < len(plain) and not pinned.any():
            return plain
        return list(placements[taken[np.argsort(-worth[taken], kind="stable")]])

    def fidelity(self, workload: Workload, placement: Sequence[str]) -> float | None:
        """The chance of no error in gates, waiting or readout. None without any metrics."""
        if not self.snapshot.has_metrics:
            return None
        qubits = [self.names.index(name) for name in placement]
        return float(np.exp(-self._loss(workload, self._site_losses(workload), qubits)))

    def _loss(self, workload: Workload, site_loss: np.ndarray, qubits: Any) -> float:
        loss = site_loss[np.arange(len(qubits)), qubits].sum()
        for (a, b), count in workload.entanglers.items():
            loss += count * self.coupling[qubits[a], qubits[b]]
        return loss

    def _site_losses(self, workload: Workload) -> np.ndarray:
        """The loss of each (site, qubit). A gate's published error includes the decay during it."""
        idle_nanos = (
            workload.idle_pulse_layers * self.snapshot.one_qubit_nanos
            + workload.idle_entangler_layers * self.snapshot.two_qubit_nanos
        )
        losses = np.outer(workload.pulses, self._pulse) + np.outer(idle_nanos, self._decay)
        losses[list(workload.measured)] += self._readout
        return losses

    def patch(self, size: int) -> list[int]:
        """Good, connected qubits, whose couplers a feature map may follow."""
        return self._region(best_patch, size, self.allowed(size))

    def _region(self, find: Callable[..., list[int]], size: int, allowed: np.ndarray) -> list[int]:
        """Judged by a typical circuit's gates, so that all of one shape get the same qubits."""
        loss = np.where(allowed, self._readout + _USUAL_PULSES * self._pulse, np.inf)
        pinned = self.pinned & allowed & ((self.pinned & allowed).sum() <= size)
        return _found(find, size, loss, _USUAL_ENTANGLERS * self.coupling, pinned)

    def _region_for(self, workload: Workload, site_loss: np.ndarray) -> list[int]:
        """Each site's qubit, if the sites are a line or the chip's best patch."""
        is_line = all(b == a + 1 for a, b in workload.entanglers)
        allowed = np.isfinite(site_loss[0])
        region = self._region(best_line if is_line else best_patch, len(site_loss), allowed)
        fits = region and np.isfinite(self._loss(workload, site_loss, region))
        return region if fits and workload.entanglers else []

    def _search(self, workload: Workload, site_loss: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best placements and their losses, grown a site at a time: `_BEAM_WIDTH` at most."""
        if len(site_loss) >= _WIDE and (whole := self._region_for(workload, site_loss)):
            return np.array([whole]), np.array([self._loss(workload, site_loss, whole)])
        order = _growth_order(workload)
        partial, loss = np.empty((1, 0), int), np.zeros(1)
        for step, site in enumerate(order):
            grown = loss[:, None] + site_loss[site]
            np.put_along_axis(grown, partial, np.inf, axis=1)
            for column, earlier in enumerate(order[:step]):
                if count := workload.entanglers.get((min(site, earlier), max(site, earlier))):
                    grown += count * self.coupling[partial[:, column]]
            rows, qubits = np.nonzero(np.isfinite(grown))
            best = np.argsort(grown[rows, qubits], kind="stable")[:_BEAM_WIDTH]
            rows, qubits = rows[best], qubits[best]
            partial, loss = np.column_stack([partial[rows], qubits]), grown[rows, qubits]
        return partial[:, np.argsort(order)], loss


@cached(LRUCache(64), lambda find, size, *arrays: (find, size, digest([], *arrays)))
def _found(find: Callable[..., list[int]], size: int, *arrays: np.ndarray) -> list[int]:
    """Every variant of a circuit, and every protocol of a plan, asks for the same line."""
    return find(*arrays, size)


def _growth_order(workload: Workload) -> list[int]:
    """Sites in an order in which each is coupled to earlier ones wherever it can be."""
    import networkx as nx

    graph = nx.empty_graph(len(workload.pulses))
    graph.add_edges_from(sorted(workload.entanglers))
    starts = sorted(map(min, nx.connected_components(graph)))
    return [site for start in starts for site in nx.bfs_tree(graph, start)]


def _decay_per_nano(qubit: QubitMetrics, pulse_nanos: float) -> float | None:
    """The Pauli error of waiting: from T1, with dephasing from T2 or the incoherent error."""
    rates = []
    if qubit.t1_micros is not None:
        rates.append(1 / (2000 * qubit.t1_micros))
        if qubit.t2_micros is not None:
            rates.append(1 / (4000 * qubit.t1_micros) + 1 / (2000 * qubit.t2_micros))
    if qubit.incoherent_error is not None:
        rates.append(1.5 * qubit.incoherent_error / pulse_nanos)
    return max(rates, default=None)


def _losses(errors: Iterable[float | None]) -> np.ndarray:
    """-log(1 - error). An unknown error counts as twice the worst, as the part may be broken."""
    known = np.array(list(errors), float)
    filled = np.nan_to_num(known, nan=2 * np.nanmax(known, initial=0))
    return -np.log1p(-np.minimum(filled, 0.999))
