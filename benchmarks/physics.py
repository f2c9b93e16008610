"""How often value ± 1.96 stderr holds the true purity, entropy, fidelity and energy.

python -m benchmarks.physics
"""

from collections.abc import Iterator
from functools import reduce
from itertools import product

import click
import numpy as np
from scipy.stats import unitary_group

from benchmarks.measuring import print_table
from qanom import Shadows
from qanom.states import RandomizedShots

PAULI = {"I": np.eye(2), "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": np.diag([1, -1])}
TURNS = np.array([np.linalg.eigh(PAULI[letter])[1][:, ::-1].conj().T for letter in "XYZ"])

# Qubits, how the settings are chosen, their number, and the shots under each.
SCHEMES = [
    (3, "tomography", 27, 10),
    (3, "tomography", 27, 200),
    (3, "Pauli", 60, 1),
    (4, "Pauli", 2000, 1),
    (6, "Pauli", 1000, 1),
    (6, "Pauli", 100, 50),
    (3, "Haar", 100, 20),
    (6, "Haar", 100, 100),
]


def kets(width: int, rng: np.random.Generator) -> list[np.ndarray]:
    """A product state, one in the computational basis, a GHZ state with a phase, a random one."""
    ends = np.eye(2**width)[[1, -2]]
    products = reduce(np.kron, unitary_group.rvs(2, width, rng)[:, 0])
    scrambled = unitary_group.rvs(2**width, random_state=rng)[0]
    return [products, ends[0], (ends[0] + 1j * ends[1]) / np.sqrt(2), scrambled]


def measured(ket: np.ndarray, kept: float, scheme: tuple, rng: np.random.Generator) -> Shadows:
    """The state is `kept` times the ket's projector, and otherwise fully mixed."""
    width, kind, count, shots = scheme
    if kind == "Haar":
        turns = unitary_group.rvs(2, count * width, rng).reshape(count, width, 2, 2)
    elif kind == "Pauli":
        turns = TURNS[rng.integers(0, 3, (count, width))]
    else:
        turns = TURNS[list(product(range(3), repeat=width))]
    turned = np.tile(ket + 0j, (count, 1))
    for qubit in range(width):
        turned = (turns[:, qubit, None] @ turned.reshape(count, 2**qubit, 2, -1)).reshape(count, -1)
    below = (kept * abs(turned) ** 2 + (1 - kept) / 2**width).cumsum(axis=1)[:, None, :-1]
    outcomes = (below < rng.random((count, shots, 1))).sum(axis=2)
    bits = outcomes[None, ..., None] >> np.arange(width)[::-1] & 1
    return Shadows.of(RandomizedShots(bits, width, turns))


def errors(scheme: tuple, draws: int) -> np.ndarray:
    """(state, draw, quantity, 2): each estimate's error, and its error bar."""
    width, rng, found = scheme[0], np.random.default_rng(0), []
    energy = {word.ljust(width, "I"): c for word, c in {"ZZ": 1, "IZZ": 1, "Z": -1, "X": 1}.items()}
    matrix = sum(c * reduce(np.kron, [PAULI[p] for p in word]) for word, c in energy.items())
    for ket, kept in product(kets(width, rng), (1, 0.6)):
        state = kept * np.outer(ket, ket.conj()) + (1 - kept) * np.eye(2**width) / 2**width
        pair = np.trace(state.reshape(4, 2 ** (width - 2), 4, -1), axis1=1, axis2=3)
        exact = [np.vdot(state, state), -np.log2(np.vdot(pair, pair)), ket.conj() @ state @ ket]
        exact = np.real([*exact, np.vdot(matrix, state)])
        for _ in range(draws):
            shots = measured(ket, kept, scheme, rng)
            each = shots.purity(), shots.entropy([0, 1]), shots.fidelity(ket)
            for estimate, true in zip((*each, shots.expectation(energy)), exact, strict=True):
                found.append([estimate["value"].item() - true, estimate["stderr"].item()])
    return np.reshape(found, (-1, draws, 4, 2))


def coverage(draws: int) -> Iterator[list[object]]:
    """Among the answers that are numbers."""
    for scheme in SCHEMES:
        error, bar = np.moveaxis(errors(scheme, draws), 3, 0)
        covered = np.where(np.isnan(error), np.nan, abs(error) <= 1.96 * bar + 1e-9)
        excess = np.nanmedian(bar, axis=1) / np.sqrt(np.nanmean(error**2, axis=1) + 1e-12)
        shares = (f"{share:.3f}" for share in np.nanmean(covered, axis=(0, 1)))
        yield [*scheme, *shares, f"{np.nanmean(covered, axis=1).min():.2f}", np.median(excess)]


@click.command(help=__doc__)
@click.option("--draws", default=100)
def main(draws: int) -> None:
    scheme = ["Qubits", "Bases", "Settings", "Shots each"]
    quantities = ["Purity", "Entropy", "Fidelity", "Energy"]
    print_table([*scheme, *quantities, "Least", "Bar / RMS error"], coverage(draws))


if __name__ == "__main__":
    main()
