"""The one container of shots: packed bits, with their settings and calibration."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from qanom.core.estimates import Cost, Estimate
from qanom.core.identity import digest
from qanom.core.limits import MAX_QUBITS, check_count, check_memory
from qanom.core.native import is_warm
from qanom.errors import QanomError
from qanom.measurements import loops
from qanom.measurements.counts import Counts

_BITS_AT_ONCE = 1 << 23
# NumPy counts this many sooner than Numba starts.
_FEW_SHOTS = 1 << 22
# Axes count as equal if they were rounded to single precision, or to a few digits.
AXIS_TOLERANCE = 1e-3
# What the bits 0 and 1 stand for.
EIGENVALUES = np.array([1.0, -1.0])


class Readout(NamedTuple):
    """Readout correction: what a 0 and a 1 count for, in place of the eigenvalues +1 and -1."""

    # (calibration, qubit, bit)
    eigenvalues: np.ndarray
    # The calibration that each (item, setting) ran under.
    calibration: np.ndarray

    @classmethod
    def ideal(cls, shots: Measurements) -> Readout:
        plain = np.tile(EIGENVALUES, (1, shots.n_qubits, 1))
        return cls(plain, np.zeros(shots.counts.shape, np.int32))


class Mitigated(NamedTuple):
    """Shots of further variants of the circuits, such as folded ones, and how all are combined."""

    others: tuple[Measurements, ...]
    combine: Callable[[list[Estimate]], Estimate]


@dataclass(frozen=True, eq=False, repr=False)
class Measurements:
    """Shots of some items, which are states or pairs of them, under some settings.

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

    form: ClassVar[Literal["outcomes"]] = "outcomes"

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
        if bits.dtype.kind == "i" and bits.min(initial=0) < 0:
            raise QanomError("Bits are 0 for the eigenvalue +1 and 1 for -1, and never negative.")
        return cls(_pack(bits), bits.shape[3], np.full(bits.shape[:2], bits.shape[2]))

    @classmethod
    def of_integers(
        cls, outcomes: np.ndarray, n_qubits: int, counts: np.ndarray | None = None
    ) -> Measurements:
        """From (item, setting, shot), with qubit 0 as the most significant bit."""
        if outcomes.dtype.kind not in "iu" or outcomes.min() < 0 or int(outcomes.max()) >> n_qubits:
            raise QanomError(f"The outcomes are not integers of {n_qubits} bits.")
        if n_qubits > 64:
            shots = cls.of_bytes(outcomes.astype(">u8")[..., None].view(np.uint8), n_qubits)
        else:
            shots = cls.of_own_words(outcomes.astype(outcome_dtype(n_qubits), order="C"), n_qubits)
        return shots if counts is None else replace(shots, counts=counts)

    @classmethod
    def of_own_words(cls, words: np.ndarray, n_qubits: int) -> Measurements:
        """As `of_integers`, from an array of `outcome_dtype` that is overwritten to save a copy."""
        words *= 1 << 8 * words.itemsize - n_qubits
        packed = words.astype(words.dtype.newbyteorder(">"), copy=False)[..., None].view(np.uint8)
        counts = np.full(words.shape[:2], words.shape[2])
        return cls(packed[..., : packed_size(n_qubits)], n_qubits, counts)

    @classmethod
    def of_counts(cls, counted: Counts) -> Measurements:
        """The shots of a histogram, in the order of their outcomes."""
        histogram = counted.histogram()
        distinct = cls.of_integers(np.nonzero(histogram)[2][None, None], counted.n_qubits)
        return cls.of_rows(distinct.bits[0, 0], counted.counts, histogram[histogram > 0])

    @classmethod
    def of_bytes(cls, digits: np.ndarray, n_qubits: int) -> Measurements:
        """From integer outcomes in base 256, highest digit first: (item, setting, shot, digit)."""
        check_width(n_qubits)
        lacking = max(packed_size(n_qubits) - digits.shape[3], 0)
        digits = np.pad(digits, [(0, 0)] * 3 + [(lacking, 0)])
        return cls.of_bits(np.unpackbits(digits, axis=3)[..., -n_qubits:])

    @classmethod
    def of_rows(cls, bits: np.ndarray, counts: np.ndarray, repeats: Any = 1) -> Measurements:
        """From bits (row, qubit), one circuit after another. A row stands for `repeats` shots."""
        size = counts.size * float(counts.max()) * (8 + bits.shape[1] / 4)
        check_memory(size, "Holding the shots", "Take fewer states at once.")
        return cls(padded(_pack(bits).repeat(repeats, axis=0), counts), bits.shape[1], counts)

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
        """The shots of each item, over all its settings."""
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

    @property
    def nbytes(self) -> int:
        return self.packed.nbytes + self.counts.nbytes

    def integers(self) -> np.ndarray:
        """(item, setting, shot), with qubit 0 as the most significant of up to 64 bits."""
        check_count("The qubits of an integer outcome", self.n_qubits, 1, 64)
        word = outcome_dtype(self.n_qubits)
        digits = _widened(self.packed, 3, word.itemsize)
        words = np.ascontiguousarray(digits).view(word.newbyteorder(">"))[..., 0]
        return words >> (8 * word.itemsize - self.n_qubits)

    def histogram(self) -> np.ndarray:
        """The count of each integer outcome: (item, setting, 2^qubits)."""
        size, shape = 1 << self.n_qubits, self.counts.shape
        check_memory(16 * self.counts.size * size, "That histogram", "Take a subset.")
        if self._is_small and not is_warm():
            first = np.arange(self.counts.size).reshape(*shape, 1) * size
            found = (first + self.integers().astype(int))[self.taken]
            return np.bincount(found, None, first.size * size).astype(np.uint32).reshape(*shape, -1)
        one_byte = self.n_qubits <= 8
        words, shift = (
            (self.packed[..., 0], 8 - self.n_qubits) if one_byte else (self.integers(), 0)
        )
        return self._looped(loops.count, words, shift, size, np.uint32)

    def sums(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Σ over each circuit's shots of a function from bits (qubit, ...) to (..., value)."""
        if loops.histogram_is_smaller(self.n_qubits, self.packed.shape[2]):
            return Counts("histogram", self.histogram(), self.counts, self.n_qubits).sums(function)
        if self.n_qubits <= loops.MAX_HISTOGRAM_BITS and not self._is_small:
            table = np.ascontiguousarray(
                function(loops.bits_of_all_outcomes(self.n_qubits)).T, float
            )
            return self._looped(loops.add_up, self.integers(), table, len(table), float)
        step, sums = max(1, _BITS_AT_ONCE // (8 * self.packed[0].size)), []
        for start in range(0, len(self), step):
            part = self.take(slice(start, start + step), slice(None))
            values = function(np.stack(list(part._ones(range(self.n_qubits)))).view(np.uint8))
            sums.append(values.sum(axis=2, where=part.taken[..., None], dtype=float))
        return np.concatenate(sums)

    def ones(self) -> np.ndarray:
        """How often each (item, setting, qubit) gave 1."""
        if self.n_qubits <= 8 or (self.packed.size <= _FEW_SHOTS // 8 and not is_warm()):
            return self.sums(lambda bits: np.moveaxis(bits, 0, -1))
        return self._looped(loops.count_ones, self.packed, 0, self.n_qubits, float)

    def n_within(self, weight: int) -> np.ndarray:
        """The shots of each (item, setting) that have at most that many ones."""
        if self._is_small and not is_warm():
            return ((self.weights() <= weight) & self.taken).sum(axis=2)
        if not weight and self.packed.shape[3] <= 2:
            words = np.ascontiguousarray(self.packed).view(f"u{self.packed.shape[3]}")[..., 0]
            return self._looped(loops.count_zeros, words, 0, 1, int)[..., 0]
        of_byte = np.bitwise_count(np.arange(256))
        found = self._looped(loops.count_weights, self.packed, of_byte, weight + 2, int)
        return found[..., :-1].sum(axis=2)

    def product_moments(self, factors: np.ndarray) -> np.ndarray:
        """Σ p and Σ p² over each circuit's shots, where p = Π factors[qubit, its bit]."""
        whole = np.ones((8 * self.packed.shape[3], 2))
        whole[: len(factors)] = factors
        of_bit = np.take_along_axis(whole.reshape(-1, 8, 2), loops.bits_of_all_outcomes(8)[None], 2)
        return self._looped(loops.add_products, self.packed, of_bit.prod(axis=1), 2, float)

    @property
    def _is_small(self) -> bool:
        return self.packed[..., 0].size <= _FEW_SHOTS

    def _looped(
        self, loop: Any, shots: np.ndarray, given: Any, width: int, kind: Any
    ) -> np.ndarray:
        empty = np.empty((*self.counts.shape, width), kind)
        return loops.over_circuits(loop, shots, self.counts, given, empty)

    def weights(self) -> np.ndarray:
        """The number of ones in each (item, setting, shot), and 0 for padding."""
        return np.bitwise_count(self.packed).sum(axis=3, dtype=int) * self.taken

    def parities(self, regions: np.ndarray) -> np.ndarray:
        """The measured ⟨Z…Z⟩ on regions (region, qubit): (item, region, setting)."""
        odd = np.bitwise_count(self._odd(regions)).sum(axis=3, dtype=int)
        return 1 - 2 * odd / self.counts[:, None]

    def shot_parities(self, regions: np.ndarray) -> np.ndarray:
        """Each shot's parity on those regions, as 0 or 1: (item, region, setting, shot)."""
        return np.unpackbits(self._odd(regions).view(np.uint8), axis=3, count=self.packed.shape[2])

    def _odd(self, regions: np.ndarray) -> np.ndarray:
        return np.bitwise_xor.reduce([self._planes[:, qubits] for qubits in regions.T])

    @cached_property
    def _planes(self) -> np.ndarray:
        """Bits (item, qubit, setting, word), with 64 shots in a word, for one XOR to take all."""
        every = self._ones(range(self.n_qubits))
        return np.stack([packed_words(ones & self.taken) for ones in every], axis=1)

    def _ones(self, qubits: Iterable[int]) -> Iterator[np.ndarray]:
        """For each qubit, whether each (item, setting, shot) gave 1."""
        by_byte = np.ascontiguousarray(np.moveaxis(self.packed, 3, 0))
        return (by_byte[qubit // 8] & np.uint8(128 >> qubit % 8) != 0 for qubit in qubits)

    def constant_qubits(self) -> list[int]:
        """The qubits that gave the same result in all shots."""
        seen = self.packed if self.taken.all() else self.packed[self.taken]
        differ = [np.bitwise_or.reduce(b ^ b.flat[0], axis=None) for b in np.moveaxis(seen, -1, 0)]
        return np.flatnonzero(np.unpackbits(np.array(differ), count=self.n_qubits) == 0).tolist()

    def keys(self) -> np.ndarray:
        """A hash of each item's shots. Equal shots in equal bases have equal keys."""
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

    def take(self, items: Any, settings: Any) -> Measurements:
        """The shots of some items under some settings, without bases, names or corrections."""
        packed, counts = (array[items][:, settings] for array in (self.packed, self.counts))
        return Measurements(packed, self.n_qubits, counts)

    def subset(self, qubits: Sequence[int]) -> Measurements:
        """The shots of some qubits, in the order given."""
        if (qubits := list(qubits)) == list(range(self.n_qubits)):
            return self
        checked_qubits(set(qubits), self.n_qubits)  # any other bit would be padding
        packed = np.zeros((packed_size(len(qubits)), *self.taken.shape), np.uint8)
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
        """A generator seeded by the shots. A fixed seed might be the one that simulated them."""
        return np.random.default_rng(self[0].keys())

    def sample(
        self, rng: np.random.Generator, counts: np.ndarray, settings: Any = slice(None)
    ) -> Measurements:
        """`counts` shots of each circuit, drawn at random since some samplers sort their shots."""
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
            packed=padded(self.packed[self.taken], totals)[:, :, None],
            counts=padded(np.ones(len(item), int), totals),
            bases=padded(self.bases_by_item[item, setting], totals),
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


def packed_size(n_qubits: int) -> int:
    """The bytes of one shot."""
    return -(-n_qubits // 8)


def outcome_dtype(n_bits: int) -> np.dtype:
    """The smallest unsigned type that holds an outcome of `n_bits` bits."""
    return np.min_scalar_type((1 << n_bits) - 1)


def axes_of_unitaries(unitaries: np.ndarray) -> np.ndarray:
    """The Bloch axis that a Z measurement after each unitary measures."""
    zero, one = unitaries[..., 0, 0].conj(), unitaries[..., 0, 1].conj()
    coherence = 2 * zero.conj() * one
    return np.stack([coherence.real, coherence.imag, abs(zero) ** 2 - abs(one) ** 2], axis=-1)


def check_width(n_qubits: int) -> None:
    check_count("The number of qubits", n_qubits, 1, MAX_QUBITS)


def checked_qubits(qubits: Any, n_qubits: int) -> list[int]:
    """A user's subset of the qubits, in the order given. None stands for all."""
    if qubits is None:
        return list(range(n_qubits))
    if not isinstance(qubits, Collection):
        raise QanomError(f"A subset is a list of qubits, like [0, 2], not {qubits!r}.")
    for qubit in qubits:
        check_count("A qubit of a subset", qubit, 0, MAX_QUBITS - 1)
    listed = list(map(int, qubits))
    if not listed or len(set(listed)) < len(listed) or max(listed) >= n_qubits:
        raise QanomError(f"A subset names distinct qubits from 0 to {n_qubits - 1}, not {listed}.")
    return listed


def packed_words(bits: np.ndarray) -> np.ndarray:
    """The last axis in words of 64 bits."""
    packed = np.packbits(bits, axis=-1)
    whole = _widened(packed, bits.ndim - 1, -(-packed.shape[-1] // 8) * 8)
    return np.ascontiguousarray(whole).view(np.uint64)


def stacked(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """The arrays joined along axis 0, each padded with zeros to the longest along `axis`."""
    most = max(array.shape[axis] for array in arrays)
    return np.concatenate([_widened(array, axis, most) for array in arrays])


def _widened(array: np.ndarray, axis: int, length: int) -> np.ndarray:
    widths = [(0, length - size if at == axis else 0) for at, size in enumerate(array.shape)]
    return array if length == array.shape[axis] else np.pad(array, widths)


def _pack(bits: np.ndarray) -> np.ndarray:
    check_width(bits.shape[-1])
    return np.packbits(bits, axis=-1)


def padded(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Rows split into groups of `counts`, padded with zeros: (*counts.shape, row, ...)."""
    if counts.min() == counts.max():
        return rows.reshape(*counts.shape, counts.max(), *rows.shape[1:])
    dealt = np.zeros((*counts.shape, counts.max(), *rows.shape[1:]), rows.dtype)
    dealt[np.arange(counts.max()) < counts[..., None]] = rows
    return dealt
