"""The shots of some states, as packed bits. No other code knows where a qubit's bit lies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from qanom.identity import digest
from qanom.limits import MAX_MEASURED_QUBITS, check_count, check_memory
from qanom.protocols.local_bases import axes_of_unitaries
from qanom.records import Cost, Estimate, Shots, outcome_dtype

# Axes count as equal if they were rounded to single precision, or to a few digits.
AXIS_TOLERANCE = 1e-3


class Readout(NamedTuple):
    """Readout correction: the values that stand in for the eigenvalues +1 and -1."""

    # (calibration, qubit, bit)
    eigenvalues: np.ndarray
    # The calibration that each (item, setting) ran under.
    calibration: np.ndarray

    @classmethod
    def ideal(cls, shots: Measurements) -> Readout:
        plain = np.tile([1.0, -1.0], (1, shots.n_qubits, 1))
        return cls(plain, np.zeros(shots.counts.shape, np.int32))


class Mitigated(NamedTuple):
    """Shots of further variants of the circuits, such as folded ones, and how all are combined."""

    others: tuple[Measurements, ...]
    combine: Callable[[list[Estimate]], Estimate]


@dataclass(frozen=True, eq=False, repr=False)
class Measurements:
    """Shots of some states, which are the items, under some settings.

    The settings are Pauli `bases`, or `unitaries`, or else unknown circuits that all items share.
    `qanom.states.RandomizedShots` and `Shadows` make one from a user's arrays.

    Args:
        packed: uint8 (item, setting, shot, byte). Qubit 0 is the highest bit of the first byte, as
            `numpy.packbits` has it, and a 0 stands for the eigenvalue +1.
        n_qubits: Bits in a shot, up to 1,024.
        counts: The shots of each (item, setting). Those past it are padding.
        bases: 0, 1 and 2 for X, Y and Z: (item, setting, qubit). One item stands for all.
        unitaries: (setting, qubit, 2, 2), applied before a measurement of Z.
        names: The qubits' names, by which other measurements are matched with these.
        readout: The correction that estimates of Pauli strings apply.
        mitigated: Further variants that those estimates combine.

    Example:
        >>> shots = Measurements.of_bits(np.array([[[[1, 0, 0], [1, 1, 0]]]]))
        >>> shots
        Measurements(1 item(s), 3 qubit(s), 1 setting(s), 2 shots)
        >>> shots.parities(np.array([[0, 2], [0, 1]])).ravel(), shots.weights().ravel()
        (array([-1.,  0.]), array([1, 2]))
        >>> shots.subset([1, 0]).histogram().ravel()
        array([0, 1, 0, 1], dtype=uint32)
    """

    packed: np.ndarray
    n_qubits: int
    counts: np.ndarray
    bases: np.ndarray | None = None
    unitaries: np.ndarray | None = None
    names: tuple[str, ...] | None = None
    readout: Readout | None = None
    mitigated: Mitigated | None = None

    @classmethod
    def of_bits(cls, bits: np.ndarray) -> Measurements:
        """From zeros and ones (item, setting, shot, qubit)."""
        return cls(_pack(bits), bits.shape[3], np.full(bits.shape[:2], bits.shape[2]))

    @classmethod
    def of_integers(cls, outcomes: np.ndarray, n_qubits: int) -> Measurements:
        """From (item, setting, shot), with qubit 0 as the most significant bit."""
        if n_qubits > 64:
            return cls.of_bytes(outcomes.astype(">u8")[..., None].view(np.uint8), n_qubits)
        word = outcome_dtype(n_qubits)
        words = outcomes.astype(word, order="C") << (8 * word.itemsize - n_qubits)
        packed = words.astype(word.newbyteorder(">"), copy=False)[..., None].view(np.uint8)
        counts = np.full(outcomes.shape[:2], outcomes.shape[2])
        return cls(packed[..., : -(-n_qubits // 8)], n_qubits, counts)

    @classmethod
    def of_bytes(cls, digits: np.ndarray, n_qubits: int) -> Measurements:
        """From the same integers in base 256: (item, setting, shot, digit)."""
        check_width(n_qubits)
        lacking = max(-(-n_qubits // 8) - digits.shape[3], 0)
        digits = np.pad(digits, [(0, 0)] * 3 + [(lacking, 0)])
        return cls.of_bits(np.unpackbits(digits, axis=3)[..., -n_qubits:])

    @classmethod
    def of_rows(cls, bits: np.ndarray, counts: np.ndarray, repeats: Any = 1) -> Measurements:
        """From bits (row, qubit), one circuit after another. A row stands for `repeats` shots."""
        size = counts.size * float(counts.max()) * (8 + bits.shape[1] / 4)
        check_memory(size, "Holding the shots", "Take fewer states at once.")
        return cls(_padded(_pack(bits).repeat(repeats, axis=0), counts), bits.shape[1], counts)

    def __len__(self) -> int:
        return len(self.packed)

    def __repr__(self) -> str:
        return (
            f"Measurements({len(self):,} item(s), {self.n_qubits} qubit(s), "
            f"{self.n_settings:,} setting(s), {self.cost.shots:,} shots)"
        )

    @property
    def n_settings(self) -> int:
        return self.counts.shape[1]

    @property
    def n_shots(self) -> np.ndarray:
        """Of each item."""
        return self.counts.sum(axis=1)

    @property
    def cost(self) -> Cost:
        return Cost(int(np.count_nonzero(self.counts)), int(self.counts.sum()))

    @property
    def shares_settings(self) -> bool:
        return self.bases is None or len(self.bases) == 1

    @property
    def axes(self) -> np.ndarray | None:
        """The Bloch axes (setting, qubit, 3) of settings that are known and shared."""
        if self.unitaries is not None:
            return axes_of_unitaries(self.unitaries)
        return np.eye(3)[self.bases[0]] if self.bases is not None and self.shares_settings else None

    @cached_property
    def taken(self) -> np.ndarray:
        """Whether each (item, setting, shot) is a shot, and not padding."""
        return np.arange(self.packed.shape[2]) < self.counts[..., None]

    @cached_property
    def bits(self) -> np.ndarray:
        """(item, setting, shot, qubit)."""
        check_memory(8 * self.packed.size, "Unpacking the shots", "Take fewer states at once.")
        bits = np.unpackbits(self.packed, axis=3, count=self.n_qubits)
        bits.flags.writeable = False
        return bits

    def as_integers(self) -> Shots:
        """As qanom's own circuits keep them: qubit 0 is the most significant of up to 64 bits."""
        check_count("The qubits of an integer outcome", self.n_qubits, 1, 64)
        word = outcome_dtype(self.n_qubits)
        digits = _widened(self.packed, 3, word.itemsize)
        words = np.ascontiguousarray(digits).view(word.newbyteorder(">"))[..., 0]
        return Shots("outcomes", words >> (8 * word.itemsize - self.n_qubits), self.counts)

    def histogram(self) -> np.ndarray:
        """The count of each integer outcome: (item, setting, 2^qubits)."""
        from qanom.protocols.sums import histogram

        check_memory(16 * self.counts.size << self.n_qubits, "That histogram", "Take a subset.")
        return histogram(self.as_integers(), self.n_qubits)

    def weights(self) -> np.ndarray:
        """The number of ones in each (item, setting, shot), and 0 for padding."""
        return np.bitwise_count(self.packed).sum(axis=3, dtype=int) * self.taken

    def parities(self, regions: np.ndarray) -> np.ndarray:
        """⟨Z…Z⟩ on regions (region, qubit) after each setting's turns: (item, region, setting)."""
        odd = np.bitwise_count(self._odd(regions)).sum(axis=3, dtype=int)
        return 1 - 2 * odd / self.counts[:, None]

    def shot_parities(self, regions: np.ndarray) -> np.ndarray:
        """The same for each (item, region, setting, shot), as 0 or 1."""
        return np.unpackbits(self._odd(regions).view(np.uint8), axis=3, count=self.packed.shape[2])

    def _odd(self, regions: np.ndarray) -> np.ndarray:
        return np.bitwise_xor.reduce([self._planes[:, qubits] for qubits in regions.T])

    @cached_property
    def _planes(self) -> np.ndarray:
        """(item, qubit, setting, word), with 64 shots in a word, which one XOR serves."""
        every = self._ones(range(self.n_qubits))
        return np.stack([packed_words(ones & self.taken) for ones in every], axis=1)

    def _ones(self, qubits: Iterable[int]) -> Iterator[np.ndarray]:
        """For each qubit, whether each (item, setting, shot) gave 1."""
        by_byte = np.ascontiguousarray(np.moveaxis(self.packed, 3, 0))
        return (by_byte[qubit // 8] & np.uint8(128 >> qubit % 8) != 0 for qubit in qubits)

    def constant_qubits(self) -> list[int]:
        """Those that gave one result in all shots."""
        seen = self.packed if self.taken.all() else self.packed[self.taken]
        differ = [np.bitwise_or.reduce(b ^ b.flat[0], axis=None) for b in np.moveaxis(seen, -1, 0)]
        return np.flatnonzero(np.unpackbits(np.array(differ), count=self.n_qubits) == 0).tolist()

    def keys(self) -> np.ndarray:
        """One number an item. Equal shots in equal bases have equal keys."""
        shots = self if self.bases is None else self.one_shot_a_setting()
        settings = shots.counts.astype(np.int64) if shots.bases is None else shots.bases_by_item
        ends = [None] * len(self) if self.bases is None else self.n_shots
        rows = shots.packed.reshape(len(self), -1, self.packed.shape[3])
        items = zip(rows, shots.taken.reshape(len(self), -1), settings, ends, strict=True)
        digests = (digest("", own.compress(taken, 0), how[:end]) for own, taken, how, end in items)
        return np.array([int(key, 16) for key in digests], np.uint64)

    @property
    def bases_by_item(self) -> np.ndarray:
        assert self.bases is not None
        return np.broadcast_to(self.bases, (*self.counts.shape, self.n_qubits))

    def __getitem__(self, items: Any) -> Measurements:
        """Some items, by a position, a slice, positions or a mask."""
        rows = np.atleast_1d(np.arange(len(self))[items])
        return replace(
            self,
            packed=self.packed[rows],
            counts=self.counts[rows],
            bases=self.bases if self.shares_settings else self.bases_by_item[rows],
            readout=self.readout and Readout(self.readout[0], self.readout[1][rows]),
            mitigated=self._each_variant(lambda other: other[rows]),
        )

    def subset(self, qubits: Sequence[int]) -> Measurements:
        """Those qubits, in that order."""
        if (qubits := list(qubits)) == list(range(self.n_qubits)):
            return self
        packed = np.zeros((-(-len(qubits) // 8), *self.taken.shape), np.uint8)
        for place, ones in enumerate(self._ones(qubits)):
            packed[place // 8] += ones.view(np.uint8) * np.uint8(128 >> place % 8)
        return replace(
            self,
            packed=np.ascontiguousarray(np.moveaxis(packed, 0, 3)),
            n_qubits=len(qubits),
            bases=None if self.bases is None else self.bases[..., qubits],
            unitaries=None if self.unitaries is None else self.unitaries[:, qubits],
            names=self.names and tuple(self.names[qubit] for qubit in qubits),
            readout=self.readout and Readout(self.readout[0][:, qubits], self.readout[1]),
            mitigated=self._each_variant(lambda other: other.subset(qubits)),
        )

    def _each_variant(self, change: Callable[[Measurements], Measurements]) -> Mitigated | None:
        if self.mitigated is None:
            return None
        return Mitigated(tuple(map(change, self.mitigated.others)), self.mitigated.combine)

    def own_rng(self) -> np.random.Generator:
        """Seeded by the shots, since a fixed seed may be the one that they were simulated with."""
        return np.random.default_rng(self[0].keys())

    def sample(
        self, rng: np.random.Generator, counts: np.ndarray, settings: Any = slice(None)
    ) -> Measurements:
        """`counts` random shots under some settings. Never the first: some samplers sort them."""
        order = np.argsort(rng.random(self.taken.shape) + ~self.taken, axis=2)[..., : counts.max()]
        return Measurements(
            np.take_along_axis(self.packed, order[..., None], axis=2)[:, settings],
            self.n_qubits,
            counts[:, settings],
            None if self.bases is None else self.bases[:, settings],
            None if self.unitaries is None else self.unitaries[settings],
        )

    def one_shot_a_setting(self) -> Measurements:
        """Shots in Pauli bases as classical shadows: every shot is a setting of its own."""
        if self.packed.shape[2] == 1:
            return self
        totals, (item, setting, _) = self.n_shots, np.nonzero(self.taken)
        return replace(
            self,
            packed=_padded(self.packed[self.taken], totals)[:, :, None],
            counts=_padded(np.ones(len(item), int), totals),
            bases=_padded(self.bases_by_item[item, setting], totals),
        )

    def by_basis(self) -> Measurements:
        """Raw shots in Pauli bases, with one shared setting for each basis that occurs."""
        item = np.nonzero(self.taken)[0]
        bases, which = np.unique(self.bases_by_item[self.counts > 0], axis=0, return_inverse=True)
        circuit = item * len(bases) + which.ravel().repeat(self.counts[self.counts > 0])
        counts = np.bincount(circuit, minlength=len(self) * len(bases)).reshape(len(self), -1)
        rows = self.bits[self.taken][np.argsort(circuit, kind="stable")]
        return replace(Measurements.of_rows(rows, counts), bases=bases[None])

    def in_pauli_bases(self) -> Measurements:
        """With `bases` in place of unitaries that all turn ±X, ±Y or ±Z onto Z."""
        if self.unitaries is None or (axes := self.axes) is None:
            return self
        if not np.allclose(axes, axes.round(), atol=10 * AXIS_TOLERANCE):
            return self
        flips, bases = _pack(axes.sum(axis=2) < 0), abs(axes).argmax(axis=2).astype(np.uint8)
        return replace(self, packed=self.packed ^ flips[:, None], bases=bases[None], unitaries=None)


def check_width(n_qubits: int) -> None:
    check_count("The number of qubits", n_qubits, 1, MAX_MEASURED_QUBITS)


def packed_words(bits: np.ndarray) -> np.ndarray:
    """The last axis in words of 64 bits."""
    packed = np.packbits(bits, axis=-1)
    whole = _widened(packed, bits.ndim - 1, -(-packed.shape[-1] // 8) * 8)
    return np.ascontiguousarray(whole).view(np.uint64)


def stacked(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """One after another, each padded with zeros to the longest along `axis`."""
    most = max(array.shape[axis] for array in arrays)
    return np.concatenate([_widened(array, axis, most) for array in arrays])


def _widened(array: np.ndarray, axis: int, length: int) -> np.ndarray:
    widths = [(0, length - size if at == axis else 0) for at, size in enumerate(array.shape)]
    return array if length == array.shape[axis] else np.pad(array, widths)


def _pack(bits: np.ndarray) -> np.ndarray:
    check_width(bits.shape[-1])
    return np.packbits(bits, axis=-1)


def _padded(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Consecutive rows dealt out by `counts`: (*counts.shape, row, ...), padded with zeros."""
    if counts.min() == counts.max():
        return rows.reshape(*counts.shape, counts.max(), *rows.shape[1:])
    padded = np.zeros((*counts.shape, counts.max(), *rows.shape[1:]), rows.dtype)
    padded[np.arange(counts.max()) < counts[..., None]] = rows
    return padded
