"""The copies of a scrambled state that it takes to see one qubit dephase half way.

python -m benchmarks.two_copies --figure docs/images/states-copies.png

Every sample is another state, from n layers of random one-qubit gates and CZs on a line of n
qubits. In an anomaly one of them then loses half its coherence. A method needs as many copies as
give its estimate of the purity a ROC AUC of 0.95, and a Bell shot counts as two.

The noisy states are exact, and are held as the values of all 4^n Pauli strings. The chip has the
median errors of Willow's published calibration, times a factor. It has no crosstalk, leakage or
idle noise, and its two copies lie on a ladder, so they need no swaps.

One copy is measured in random one-qubit bases, which is the best that qanom has. An ideal random
unitary on all qubits, which no chip has, reaches the least growth that single copies allow.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from pathlib import Path
from typing import NamedTuple

import cirq
import click
import numpy as np
from scipy.stats import unitary_group
from sklearn.metrics import roc_auc_score

from benchmarks.measuring import print_table
from qanom import StateDetector
from qanom.backends.resolve import resolve_backend

PAULIS = np.array([cirq.unitary(gate) for gate in (cirq.I, cirq.X, cirq.Y, cirq.Z)])
HALF_DEPHASED = np.array([1, 0.5, 0.5, 1], np.float32)
WANTED_AUC, DRAWS = 0.95, 400
COPIES = np.unique(2 * np.rint(2 ** np.arange(0, 33, 0.25)).astype(int))


class Chip(NamedTuple):
    """The Pauli errors of gates on one and two qubits, and the error of readout."""

    one: float = 0.0
    two: float = 0.0
    readout: float = 0.0

    @classmethod
    def willow(cls) -> "Chip":
        snapshot = resolve_backend("willow_pink").target.snapshot
        qubits = snapshot.qubits.values()
        one, readout = np.median([(each.gate_error, each.readout_error) for each in qubits], axis=0)
        return cls(one, np.median([each.gate_error for each in snapshot.couplers]), readout)


def scrambler(width: int, rng: np.random.Generator, depth: int | None = None) -> cirq.Circuit:
    qubits, circuit = cirq.LineQubit.range(width), cirq.Circuit()
    for layer in range(depth or width):
        circuit += map(cirq.Gate.on, map(cirq.MatrixGate, unitary_group.rvs(2, width, rng)), qubits)
        circuit += map(cirq.CZ, qubits[layer % 2 :: 2], qubits[layer % 2 + 1 :: 2])
    return circuit


def transfer(unitary: np.ndarray, error: float) -> np.ndarray:
    """A gate and its depolarizing noise, as they act on the strings' values."""
    side = len(unitary)
    strings = PAULIS if side == 2 else np.array([np.kron(a, b) for a in PAULIS for b in PAULIS])
    matrix = np.einsum("aij,bji->ab", strings, unitary @ strings @ unitary.conj().T).real / side
    matrix[1:] *= 1 - error * side**2 / (side**2 - 1)
    return matrix.astype(np.float32)


def applied(matrix: np.ndarray, values: np.ndarray, before: int) -> np.ndarray:
    """To the axis that has `before` cells in front of it."""
    values = values.reshape(before, matrix.shape[1], -1)
    if values.shape[2] > 4:
        return (matrix @ values).ravel()
    spread = np.kron(matrix, np.eye(values.shape[2], dtype=matrix.dtype))
    return (values.reshape(before, -1) @ spread.T).ravel()


def pauli_values(circuit: cirq.Circuit, chip: Chip) -> np.ndarray:
    width, identity = len(circuit.all_qubits()), np.eye(4, dtype=np.float32)
    values, waiting = reduce(np.kron, [np.float32([1, 0, 0, 1])] * width), [identity] * width
    for op in circuit.all_operations():
        first = op.qubits[0].x
        if len(op.qubits) == 1:
            waiting[first] = transfer(cirq.unitary(op), chip.one) @ waiting[first]
            continue
        matrix = transfer(cirq.unitary(op), chip.two) @ np.kron(*waiting[first : first + 2])
        values, waiting[first : first + 2] = applied(matrix, values, 4**first), [identity] * 2
    for qubit, matrix in enumerate(waiting):
        values = applied(matrix, values, 4**qubit)
    return values


def contracted(matrices: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """One matrix (outcome, letter) for each qubit."""
    for qubit, matrix in enumerate(matrices):
        values = applied(matrix.astype(np.float32), values, len(matrix) ** qubit)
    return values


def swap_mean(values: np.ndarray, width: int, chip: Chip) -> float:
    """Of a Bell shot's ±1. It takes a CZ and three pulses a pair, and Y⊗Y reads two bits."""
    pulse, read = 1 - 4 * chip.one / 3, 1 - 2 * chip.readout
    kept = (1 - 16 * chip.two / 15) * pulse**2 * read * np.array([1, pulse * read, 1])
    return contracted([np.array([[1, *kept]]) / 2] * width, values**2).item()


def in_random_bases(values: np.ndarray, axes: np.ndarray, chip: Chip) -> np.ndarray:
    kept = (1 - 4 * chip.one / 3) * (1 - 2 * chip.readout)
    matrices = [np.array([[1, *axis], [1, *-axis]]) / 2 for axis in kept * axes]
    shares = contracted(matrices, values).astype(float).clip(0)
    return shares / shares.sum()


def cross_correlation(counts: np.ndarray, width: int) -> np.ndarray:
    """For each (setting, outcome), the sum of (-2)^-Hamming over pairs, as in `Shadows.purity`."""
    weighted, table = counts.astype(float), np.array([[1, -0.5], [-0.5, 1]])
    for start in range(0, width, 6):
        matrix = reduce(np.kron, [table] * min(width - start, 6))
        weighted = applied(matrix, weighted, len(counts) << start)
    return (counts * (weighted.reshape(counts.shape) - 1)).sum(axis=1)


def after_a_random_unitary(width: int, rng: np.random.Generator) -> float:
    """Without noise, by how often two shots agree after one Haar unitary on all qubits."""

    def estimates(count: int, copies: int, kind: int) -> np.ndarray:
        # The state's two eigenvectors each give a Porter-Thomas distribution.
        both = rng.dirichlet(np.ones(2**width), (DRAWS, count, 2))
        counts = rng.multinomial(copies, np.array([1 - kind / 4, kind / 4]) @ both)
        return (counts * (counts - 1.0)).sum(axis=(1, 2))

    counts = (1, 4, 16, 64) if width <= 8 else (1,)
    return min(count * fewest(partial(estimates, count)) for count in counts)


def fewest(estimates: Callable[[int, int], np.ndarray]) -> float:
    """`estimates` takes the copies, and 0 for normal states or 1 for anomalies."""
    low, high = -1, len(COPIES)
    while high - low > 1:
        scores = np.append(*(estimates(COPIES[middle := (low + high) // 2], k) for k in (0, 1)))
        enough = roc_auc_score(np.repeat([1, 0], DRAWS), scores) >= WANTED_AUC
        low, high = (low, middle) if enough else (middle, high)
    return COPIES[high] if high < len(COPIES) else np.inf


def copies_needed(width: int, chip: Chip, rng: np.random.Generator) -> list[float]:
    """By two copies, and by the cross-correlation with its best number of bases, which follows."""
    n_states, n_bases = (32, 128) if width <= 8 else (16, 64) if width <= 10 else (6, 32)
    means, shares = np.empty((2, n_states)), np.empty((2, n_states, n_bases, 2**width))
    for state in range(n_states):
        normal = pauli_values(scrambler(width, rng), chip)
        faulty = applied(np.diag(HALF_DEPHASED), normal, 4 ** rng.integers(width))
        for kind, values in enumerate((normal, faulty)):
            axes = rng.normal(size=(n_bases, width, 3))
            axes /= np.linalg.norm(axes, axis=2, keepdims=True)
            means[kind, state] = swap_mean(values, width, chip)
            shares[kind, state] = [in_random_bases(values, own, chip) for own in axes]

    def two(copies: int, kind: int) -> np.ndarray:
        return rng.binomial(copies // 2, (1 + rng.choice(means[kind], DRAWS).clip(0, 1)) / 2)

    @cache
    def terms(shots: int, kind: int) -> np.ndarray:
        """(state, basis, 3 draws of the shots)."""
        counts = rng.multinomial(shots, shares[kind].reshape(-1, 2**width).repeat(3, axis=0))
        return cross_correlation(counts, width).reshape(n_states, n_bases, 3)

    def one(count: int, shots: int, kind: int) -> np.ndarray:
        states, bases = rng.integers(n_states, size=(DRAWS, 1)), rng.random((DRAWS, n_bases))
        draws = rng.integers(3, size=(DRAWS, count))
        return terms(shots, kind)[states, bases.argsort(axis=1)[:, :count], draws].sum(axis=1)

    counts = (count for count in 2 ** np.arange(7) if count <= n_bases / 2)
    return [fewest(two), *min((count * fewest(partial(one, count)), count) for count in counts)]


def detections(draws: int) -> Iterator[list[object]]:
    """By `StateDetector` itself, on 8 qubits: 40 states train, and 50 and 50 are scored."""
    for depth in (4, 8):
        for protocol, shots in (("bell", 200), ("pauli", 400)):
            aucs = []
            for seed in range(draws):
                rng = np.random.default_rng(seed)
                states = [scrambler(8, rng, depth) for _ in range(140)]
                for circuit in states[90:]:
                    circuit.append(cirq.phase_flip(0.25)(cirq.LineQubit(rng.integers(8))))
                detector = StateDetector(shots, random_state=seed, protocol=protocol)
                scores = detector.fit(states[:40]).score_samples(states[40:])
                aucs.append(roc_auc_score(np.repeat([1, 0], 50), scores))
            yield [depth, protocol, shots, f"{np.mean(aucs):.3f}", f"{min(aucs):.3f}"]


def draw(found: dict[float, np.ndarray], widths: tuple[int, ...], path: Path) -> None:
    from matplotlib.figure import Figure

    from qanom.core.drawing import style

    with style():
        figure = Figure(figsize=(10, 3.2), layout="constrained")
        panels = figure.subplots(1, len(found), sharey=True, squeeze=False)[0]
        for axes, (factor, copies) in zip(panels, found.items(), strict=True):
            axes.semilogy(widths, copies[:, 0], "o-", label="two copies")
            axes.semilogy(widths, copies[:, 1], "s-", label="one copy, local bases")
            if not factor:
                axes.semilogy(widths, copies[:, 3], "^--", label="one copy, ideal unitary")
            title = f"Willow's errors × {factor:g}" if factor else "No noise"
            axes.set(title=title, xlabel="qubits", xticks=widths)
        panels[0].set_ylabel("copies of each state")
        panels[0].legend(loc="upper left")
        figure.savefig(path, dpi=100)


@click.command(help=__doc__)
@click.option("--qubits", "widths", multiple=True, default=(4, 6, 8, 10, 12))
@click.option("--noise", "factors", multiple=True, default=(0.0, 1.0, 3.0, 6.0, 10.0))
@click.option("--draws", default=5, help="Of the detector's own table.")
@click.option("--figure", type=Path)
def main(widths: tuple[int, ...], factors: tuple[float, ...], draws: int, figure: Path) -> None:
    print_table(
        ["Layers", "Protocol", "Shots", "ROC AUC", "Least"], detections(draws) if draws else []
    )
    print(f"\n{(willow := Chip.willow())}")
    found: dict[float, list] = {factor: [] for factor in factors}

    def rows() -> Iterator[list[object]]:
        for factor, own in found.items():
            for width in widths:
                chip, rng = Chip(*np.multiply(factor, willow)), np.random.default_rng(width)
                two, one, count = copies_needed(width, chip, rng)
                ideal = np.nan if factor else after_a_random_unitary(width, rng)
                own.append([two, one, count, ideal])
                cells = (f"{number:,.0f}" for number in own[-1])
                yield [f"{factor:g}", width, *cells, one / two]

    print_table(
        ["Noise", "Qubits", "Two copies", "One copy", "Its bases", "Ideal unitary", "Gain"], rows()
    )
    if figure:
        draw({factor: np.array(own, float) for factor, own in found.items()}, widths, figure)


if __name__ == "__main__":
    main()
