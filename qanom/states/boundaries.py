"""Where states change fastest along a parameter. It needs no labels and no training states."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.signal import find_peaks, peak_prominences
from scipy.special import ndtri

from qanom.core.limits import check_memory
from qanom.errors import QanomError
from qanom.measurements.packed import Measurements
from qanom.shots.observables import Expectations
from qanom.shots.shadows import as_measurements, has_two_copies
from qanom.states.marginals import Marginals
from qanom.states.regions import Regions
from qanom.states.statistics import Statistics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEAST_POINTS, _MOST_POINTS = 5, 256
_HALF_SAMPLES, _REPLICATES = 12, 240
_FALSE_BOUNDARIES = 0.05
# Observables put a rounded peak in different places, so all above this share of it is its top.
_TOP = 0.75


class Boundary(NamedTuple):
    """Its interval runs from `low` to `high`. `strength` is its height in standard errors."""

    value: float
    low: float
    high: float
    strength: float


class Speed(NamedTuple):
    """The squared rate of change of some observables, in each gap between two points."""

    observables: str
    # Of the window that a slope is fitted over, in points.
    width: float
    square: np.ndarray
    # Random draws of its error: (replicate, gap).
    errors: np.ndarray


class _Peak(NamedTuple):
    boundary: Boundary
    speed: Speed
    # Where it stands above half its height.
    extent: tuple[float, float]


@dataclass(frozen=True)
class Scan:
    """What `find_boundaries` gives.

    Attributes:
        boundaries: The strongest first.
        points: The values of the parameter.
        speeds: The curves that show them, or a smooth one if there are none.
    """

    boundaries: list[Boundary]
    points: np.ndarray
    speeds: list[Speed]

    def plot(self, name: str = "parameter") -> Figure:
        """The rate of change along the parameter, which `name` names, with the boundaries."""
        from qanom.states.figures import rates

        curves = {f"{s.observables}, {_window(s.width)}": s[2:] for s in self.speeds}
        return rates(self.points, curves, self.boundaries, name)


def _window(width: float) -> str:
    return f"smoothed over about {2 * width:g} points" if width else "from point to point"


def find_boundaries(X: Any, along: Any = None, *, locality: int = 3, subsets: Any = "auto") -> Scan:
    """The peaks of the speed v² = Σ w (d⟨P⟩ / dg)², which stands in for a fidelity susceptibility.

    The observables P and the weights w are those of `StateDetector`, but an observable that clearly
    changes loses less weight for its size. Slopes are fitted over windows of several widths,
    and the bias of shot noise is taken out. A peak counts if it stands above the valleys on both
    sides by more than shot noise and the points' scatter explain, so a steady change has none.

    Under a single setting the speed is that of single qubits, like a measured susceptibility.
    Correlations then count only where they change faster than the single qubits explain.

    Args:
        X: Measured states: `Shadows`, `BellShots` or `Measurements`.
        along: Each state's parameter g, in any order. By default the states are counted.
        locality: The most qubits in a marginal.
        subsets: As for `StateDetector`. `lattice_subsets` makes them from positions.

    Example:
        >>> from qanom import Shadows
        >>> ones = np.where(np.arange(20) < 12, 0.2, 0.7)[:, None, None]
        >>> bits = np.random.default_rng(0).random((20, 500, 2)) < ones
        >>> find_boundaries(Shadows(bits, np.full((500, 2), 2))).boundaries[0][:3]
        (11.5, 11.0, 12.0)
    """
    if (shots := as_measurements(X)) is None:
        raise QanomError("Boundaries need measured states. `StateDetector.measure` gives them.")
    two_copies = has_two_copies(X)
    regions = Regions.of(shots.n_qubits // (1 + two_copies), locality, subsets)
    marginals = Marginals.shown_by(shots, regions, two_copies)
    points, pooling = _pooled(np.arange(len(shots)) if along is None else along, len(shots))
    widths, rng = [0.0, *2.0 ** np.arange(int(np.log2(len(points) / 3)))], shots.own_rng()

    shots = replace(shots, mitigated=None)  # extrapolation adds noise, and moves no boundary

    def observe(states: Measurements) -> Expectations:
        seen = marginals.observe_with_whole(states, np.ones(len(states), bool))
        return seen.of(np.s_[:, marginals.whole.plain]) if marginals.whole else seen

    seen = observe(shots)
    # An observable of the whole state weighs as much as a string on three qubits.
    sizes = np.full(seen.mean.shape[1], marginals.regions.n_qubits)
    sizes[: marginals.n_observables] = marginals.sizes
    weights = np.append(marginals.weights, np.full(len(sizes) - marginals.n_observables, 1 / 9))
    boost = 3.0 ** (np.minimum(sizes, 3) - 1)
    smooth = np.vstack([_slopes(points, width) for width in widths[-2:]])
    weights *= np.where(_are_changing(seen, pooling, smooth, marginals), boost, 1)
    parts = {"all observables": weights}
    if _has_one_setting(shots) and sizes.max() > 1 and not two_copies:
        parts = {"single qubits": weights * (sizes == 1), "correlations": weights * (sizes > 1)}
    paths = [_Path(name, seen, own, pooling) for name, own in parts.items()]
    for _ in range(_HALF_SAMPLES):
        half = observe(_half(shots, rng))
        for path in paths:
            path.add_half(half, rng)

    # A product of k values changes at most k times as fast as they do.
    explained = (weights * sizes**2) @ (seen.shots.any(axis=0) & (sizes > 1)) / shots.n_qubits
    peaks: list[_Peak] = []
    for width in widths:
        first, *others = (path.speed(points, width, rng) for path in paths)
        peaks += _peaks(points, first, -np.inf)
        peaks += [p for other in others for p in _peaks(points, other, explained * first.square)]
    peaks = sorted(_distinct(peaks), key=lambda peak: -peak.boundary.strength)
    shown = {id(peak.speed): peak.speed for peak in peaks}.values()
    return Scan([peak.boundary for peak in peaks], points, [*shown] or [first])


def _has_one_setting(shots: Measurements) -> bool:
    if shots.bases is None:
        return shots.n_settings == 1
    return bool((shots.bases_by_item[shots.counts > 0] == shots.bases[0, 0]).all())


def _are_changing(
    seen: Expectations, pooling: np.ndarray, slopes: np.ndarray, marginals: Marginals
) -> np.ndarray:
    """Which observables have a significant slope, alone or summed over their shifts on the ring."""
    copies = Statistics(marginals).in_sum[: marginals.n_observables]
    copies.resize(seen.mean.shape[1], copies.shape[1])
    found, noise = slopes @ (pooling @ _centred(seen)), (seen.noise + seen.unseen_noise).mean(0)
    errors = np.outer(slopes**2 @ (pooling**2).sum(axis=1), noise)
    least = ndtri(_FALSE_BOUNDARIES / errors.size) ** 2
    summed = ((found @ copies) ** 2 > least * errors @ copies).any(axis=0)
    return (found**2 > least * errors).any(axis=0) | (copies @ summed > 0)


def _centred(seen: Expectations) -> np.ndarray:
    """The values less their mean over all states, and 0 where no shot measured them."""
    return (seen.mean - seen.usual) * (seen.shots > 0)


def check_sweep(along: np.ndarray, count: int) -> None:
    if along.shape != (count,) or along.dtype.kind not in "iuf" or not np.isfinite(along).all():
        raise QanomError(f"along needs a finite number for each of the {count:,} states.")
    if (distinct := len(np.unique(along))) < _LEAST_POINTS:
        raise QanomError(
            f"Boundaries need states at {_LEAST_POINTS} or more values of the parameter, and these "
            f"have {distinct}."
        )


def _pooled(along: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The points of the sweep, and the matrix (point, state) that averages the states at each.

    States with equal values are one point. So are neighbouring ones, if there are too many.
    """
    check_sweep(along := np.asarray(along), count)
    values, which = np.unique(along, return_inverse=True)
    which //= -(-len(values) // _MOST_POINTS)
    check_memory(16 * _MOST_POINTS * count, "That sweep", "Take fewer states.")
    pooling = (which == np.arange(which.max() + 1)[:, None]) / np.bincount(which)[:, None]
    return pooling @ along, pooling


def _half(shots: Measurements, rng: np.random.Generator) -> Measurements:
    """A random half of the shots, which is as far from all of them as they are from the truth."""
    if shots.bases is None and shots.packed.shape[2] > 1:
        half = shots.sample(rng, np.maximum(shots.counts // 2, 2))
        return replace(half, readout=shots.readout)
    single = shots.one_shot_a_setting()
    kept = single.counts * (rng.random(single.counts.shape) < 0.5)
    order = np.argsort(-kept, axis=1, kind="stable")[:, : kept.sum(axis=1).max()]
    cells = np.arange(len(shots))[:, None], order
    readout = single.readout and single.readout._replace(calibration=single.readout[1][cells])
    bases = None if shots.bases is None else single.bases_by_item[cells]
    return Measurements(single.packed[cells], shots.n_qubits, kept[cells], bases, readout=readout)


class _Path:
    """The sweep as a path through the space of weighted observables, held as inner products."""

    def __init__(self, name: str, seen: Expectations, weights: np.ndarray, pooling: np.ndarray):
        self.name, self.seen, self.pooling, self.roots = name, seen, pooling, np.sqrt(weights)
        self.vectors = pooling @ _centred(seen) * self.roots
        # One shot shows no noise, so it is taken to scatter round the usual value.
        self.noise = np.where(seen.shots == 1, 1 - seen.usual**2, seen.noise)
        self.gram = self.vectors @ self.vectors.T - np.diag(pooling**2 @ (self.noise @ weights))
        # For each draw of shot noise: each point's noise times each point's vector.
        self.draws: list[np.ndarray] = []

    def add_half(self, half: Expectations, rng: np.random.Generator) -> None:
        is_split = (half.shots > 0) & (half.shots < self.seen.shots)
        apart = np.sqrt(self.noise) * rng.choice([-1, 1], self.noise.shape)
        noise = np.where(is_split, half.mean - self.seen.mean, apart) * self.roots
        self.draws.append(self.pooling @ noise @ self.vectors.T)

    def speed(self, points: np.ndarray, width: float, rng: np.random.Generator) -> Speed:
        slopes = _slopes(points, width)
        square = ((slopes @ self.gram) * slopes).sum(axis=1)
        # (draw, point, gap): each point's shot noise in the direction of each slope.
        of_shots = np.array(self.draws) @ slopes.T
        # Points may scatter by more, which their distances from the line between their neighbours
        # show. The median passes over boundaries, and is 0.455 of a squared normal's mean.
        bends = np.diff(_slopes(points, 0), axis=0)
        bends /= np.linalg.norm(bends, axis=1, keepdims=True)
        in_all = np.median((bends @ self.gram @ slopes.T) ** 2, axis=0) / 0.455
        scatter = np.sqrt(np.maximum(in_all - np.median((of_shots**2).mean(axis=0), axis=0), 0))
        factors = rng.standard_normal((2, len(of_shots), _REPLICATES // len(of_shots), len(points)))
        errors = 2 * (factors[0] @ (of_shots * slopes.T) + factors[1] @ (scatter * slopes.T))
        return Speed(self.name, width, square, errors.reshape(-1, len(square)))


def _slopes(points: np.ndarray, width: float) -> np.ndarray:
    """(gap, point): the slope of a line that is fitted under a Gaussian of so many points."""
    steps = np.arange(len(points)) - np.arange(len(points) - 1)[:, None] - 0.5
    weights = np.exp(-0.5 * (steps / width) ** 2) if width else 1.0 * (abs(steps) < 1)
    offsets = points - (weights @ points / weights.sum(axis=1))[:, None]
    return weights * offsets / (weights * offsets**2).sum(axis=1, keepdims=True)


def _peaks(points: np.ndarray, speed: Speed, floor: Any) -> Iterator[_Peak]:
    square, gaps = speed.square, (points[1:] + points[:-1]) / 2
    # Any two of the gaps might have been the peak and its valley.
    least = -ndtri(_FALSE_BOUNDARIES / (len(gaps) / max(speed.width, 1)) ** 2)
    # Rounding is all the error that certain outcomes have.
    rounding = 1e-3 * abs(square).max() + 1e-12 / np.diff(points).min() ** 2
    tops = find_peaks(square, height=floor)[0]
    for top, height, left, right in zip(tops, *peak_prominences(square, tops), strict=True):
        drop = square[top] - square
        z = drop / np.hypot((speed.errors - speed.errors[:, [top]]).std(axis=0), rounding)
        if (strength := min(z[left:top].max(), z[top + 1 : right + 1].max())) < least:
            continue
        start, stop = _stretch((z < 2) | (drop < height / 2), top)
        on_top = np.flatnonzero(((z < 2) | (drop < (1 - _TOP) * height))[start : stop + 1])
        first, last = start + on_top[[0, -1]]
        near = np.s_[max(first - 1, 0) : last + 2]
        weights = (
            np.maximum(square[near] - square[near][[0, -1]].max(), 0) + (drop[near] == 0) * rounding
        )
        value = round(np.average(gaps[near], weights=weights), 12)
        boundary = Boundary(*map(float, (value, points[first], points[last + 1], strength)))
        first, last = _stretch(drop < height / 2, top)
        yield _Peak(boundary, speed, (points[first], points[last + 1]))


def _stretch(holds: np.ndarray, around: int) -> tuple[int, int]:
    """The first and the last of the unbroken run of True around a position."""
    breaks = np.flatnonzero(~np.pad(holds, 1)) - 1
    return breaks[breaks < around].max() + 1, breaks[breaks > around].min() - 1


def _distinct(peaks: list[_Peak]) -> list[_Peak]:
    """Of the peaks that show the same boundary, the one with the narrowest interval.

    Narrow windows come first, so a wide one cannot join two boundaries that they told apart.
    """
    kept: list[_Peak] = []
    for peak in peaks:
        start, stop = peak.extent
        same = [n for n, (*_, other) in enumerate(kept) if start < other[1] and other[0] < stop]
        if not same:
            kept.append(peak)
        elif len(same) == 1:
            both = kept[same[0]], peak
            best = min(both, key=lambda each: each.boundary.high - each.boundary.low)
            strength = max(each.boundary.strength for each in both)
            kept[same[0]] = best._replace(boundary=best.boundary._replace(strength=strength))
    return kept
