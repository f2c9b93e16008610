"""Chooses the qubits on which a routed circuit is predicted to do best."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qanom.calibration.snapshot import QubitMetrics, Snapshot
from qanom.errors import QanomError

# Partial placements kept at each step. Up to six qubits in a line, that is all that a chip has.
_BEAM_WIDTH = 20_000
# Outweighs any real loss, so that a placement holds as many pinned qubits as it can.
_PIN_REWARD = 1e6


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
        # Infinite between qubits that are not coupled.
        self.coupling = np.full((len(self.names),) * 2, np.inf)
        losses = _losses(coupler.gate_error for coupler in snapshot.couplers)
        for coupler, loss in zip(snapshot.couplers, losses, strict=True):
            a, b = map(self.names.index, coupler.qubits)
            self.coupling[a, b] = self.coupling[b, a] = loss

    def place(self, workload: Workload, lanes: int) -> list[list[str]] | None:
        """Each site's qubit in each of `lanes` disjoint placements, best first, if they fit."""
        only_pinned = self.pinned.sum() >= lanes * len(workload.pulses)
        free = (self.pinned if only_pinned else self.usable).copy()
        site_loss = self._site_losses(workload) - _PIN_REWARD * self.pinned
        placements = []
        for _ in range(lanes):
            qubits = self._search(workload, np.where(free, site_loss, np.inf))
            if qubits is None:
                return None
            free[qubits] = False
            placements.append([self.names[qubit] for qubit in qubits])
        return placements if only_pinned or not (free & self.pinned).any() else None

    def fidelity(self, workload: Workload, placement: Sequence[str]) -> float | None:
        """The chance of no error in gates, waiting or readout. None without any metrics."""
        if all(qubit == QubitMetrics() for qubit in self.snapshot.qubits.values()):
            return None
        qubits = [self.names.index(name) for name in placement]
        loss = self._site_losses(workload)[np.arange(len(qubits)), qubits].sum()
        for (a, b), count in workload.entanglers.items():
            loss += count * self.coupling[qubits[a], qubits[b]]
        return float(np.exp(-loss))

    def _site_losses(self, workload: Workload) -> np.ndarray:
        """(site, qubit). A gate's published error already holds the decay during it."""
        idle_nanos = (
            workload.idle_pulse_layers * self.snapshot.one_qubit_nanos
            + workload.idle_entangler_layers * self.snapshot.two_qubit_nanos
        )
        losses = np.outer(workload.pulses, self._pulse) + np.outer(idle_nanos, self._decay)
        losses[list(workload.measured)] += self._readout
        return losses

    def _search(self, workload: Workload, site_loss: np.ndarray) -> np.ndarray | None:
        """Grows all placements a site at a time, and keeps the best `_BEAM_WIDTH`."""
        order = _growth_order(workload)
        partial, loss = np.empty((1, 0), int), np.zeros(1)
        for step, site in enumerate(order):
            grown = loss[:, None] + site_loss[site]
            np.put_along_axis(grown, partial, np.inf, axis=1)
            for column, earlier in enumerate(order[:step]):
                if count := workload.entanglers.get((min(site, earlier), max(site, earlier))):
                    grown += count * self.coupling[partial[:, column]]
            rows, qubits = np.nonzero(np.isfinite(grown))
            if not len(rows):
                return None
            best = np.argsort(grown[rows, qubits], kind="stable")[:_BEAM_WIDTH]
            rows, qubits = rows[best], qubits[best]
            partial, loss = np.column_stack([partial[rows], qubits]), grown[rows, qubits]
        return partial[0, np.argsort(order)]


def _growth_order(workload: Workload) -> list[int]:
    """Sites in an order in which each is coupled to earlier ones wherever it can be."""
    import networkx as nx

    graph = nx.empty_graph(len(workload.pulses))
    graph.add_edges_from(sorted(workload.entanglers))
    starts = sorted(map(min, nx.connected_components(graph)))
    return [site for start in starts for site in nx.bfs_tree(graph, start)]


def _decay_per_nano(qubit: QubitMetrics, pulse_nanos: float) -> float | None:
    """The Pauli error of waiting: from T1, or with dephasing from the incoherent gate error."""
    rates = []
    if qubit.t1_micros is not None:
        rates.append(1 / (2000 * qubit.t1_micros))
    if qubit.incoherent_error is not None:
        rates.append(1.5 * qubit.incoherent_error / pulse_nanos)
    return max(rates, default=None)


def _losses(errors: Iterable[float | None]) -> np.ndarray:
    """A part without a metric may be broken, so it counts as twice the worst that has one."""
    known = np.array(list(errors), float)
    filled = np.nan_to_num(known, nan=2 * np.nanmax(known, initial=0))
    return -np.log1p(-np.minimum(filled, 0.999))
