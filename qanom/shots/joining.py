"""Which measurements can be compared, and how those of several sources become one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qanom.errors import QanomError
from qanom.measurements.packed import AXIS_TOLERANCE, Measurements, Mitigated, Readout, stacked


def natural_order(names: Sequence[str]) -> list[int]:
    """The positions of the names in sorted order, with q2 before q10."""
    keys = [
        [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(-?\d+)", name))]
        for name in (re.sub(r"(?<=\w)-", "_", name) for name in names)
    ]
    return sorted(range(len(names)), key=keys.__getitem__)


def positions_by_name(known: Sequence[str] | None, names: Sequence[str] | None) -> list[int] | None:
    """Where each known qubit stands among `names`. None if no name is shared: they go by order."""
    if not known or not names or set(known).isdisjoint(names):
        return None
    if set(known) != set(names):
        new, lacking = (
            ", ".join(sorted({*a} - {*b})[:4]) for a, b in [(names, known), (known, names)]
        )
        raise QanomError(
            f"Qubits are matched by name, and these have {new or 'nothing'} in place of "
            f"{lacking or 'nothing'}. Give all states the same qubits."
        )
    return list(map(names.index, known))


def check_same_width(known: int, n_qubits: int) -> None:
    if n_qubits != known:
        raise _incomparable(f"they have {n_qubits} qubits in place of {known}")


def check_same_kind(known: Measurements, has_bases: bool) -> None:
    if has_bases != (known.bases is not None):
        kinds = ["shadows", "shots under shared settings"][:: 1 if has_bases else -1]
        raise _incomparable(f"only one holds shadows, and they give {' in place of '.join(kinds)}")


def matched(shots: Measurements, known: Measurements, same_settings: bool = False) -> Measurements:
    """`shots` with their qubits in the order of `known`, or an error if they cannot be compared.

    With `same_settings`, a side that does not state its settings is taken to have the other's.
    """
    check_same_width(known.n_qubits, shots.n_qubits)
    shots = _in_order_of(known, shots)
    alike = shots.n_settings == known.n_settings and shots.shares_settings and known.shares_settings
    if same_settings and alike and not (states_settings(shots) and states_settings(known)):
        return replace(shots, bases=known.bases, unitaries=known.unitaries)
    check_same_kind(known, shots.bases is not None)
    if known.bases is not None:
        return shots
    if not alike:
        raise _incomparable(f"they have {shots.n_settings} settings in place of {known.n_settings}")
    ours, theirs = shots.axes, known.axes
    if (ours is None) != (theirs is None):
        raise _incomparable("only one side has its unitaries")
    # A unitary's phases change no outcome, so the measured axes are compared.
    if ours is not None and theirs is not None and abs(ours - theirs).max() > AXIS_TOLERANCE:
        raise _incomparable("they were measured under different settings")
    return shots


def states_settings(shots: Measurements) -> bool:
    return shots.bases is not None or shots.unitaries is not None


def concatenate(parts: Sequence[Measurements], same_settings: bool = False) -> Measurements:
    """The items of all parts, one after another. `same_settings` is as for `matched`."""
    if len(parts) == 1:
        return parts[0]
    named = next((part for part in parts if part.names), parts[0])
    known = _in_order_of(named, next(filter(states_settings, parts), named))
    known = replace(known, names=named.names)
    parts = [matched(part, known, same_settings) for part in parts]
    bases, axis = known.bases, 2
    if bases is not None:
        alike = (np.array_equal(part.bases, bases) for part in parts)  # type: ignore[arg-type]
        if not (known.shares_settings and all(alike)):
            parts, axis = [part.one_shot_a_setting() for part in parts], 1
            bases = stacked([part.bases_by_item for part in parts], 1)
    return replace(
        known,
        packed=stacked([part.packed for part in parts], axis),
        counts=stacked([part.counts for part in parts], 1),
        bases=bases,
        readout=_joined_readout(parts),
        mitigated=_joined_variants([part.mitigated for part in parts]),
    )


def _in_order_of(known: Measurements, shots: Measurements) -> Measurements:
    positions = positions_by_name(known.names, shots.names)
    return shots if positions is None else shots.subset(positions)


def _joined_readout(parts: Sequence[Measurements]) -> Readout | None:
    if not any(part.readout for part in parts):
        return None
    tables, numbers = zip(*(part.readout or Readout.ideal(part) for part in parts), strict=True)
    starts = np.cumsum([0, *map(len, tables[:-1])], dtype=np.int32)
    return Readout(np.vstack(tables), stacked(list(map(np.add, numbers, starts)), 1))


def _joined_variants(parts: Sequence[Mitigated | None]) -> Mitigated | None:
    if len({len(part.others) if part else None for part in parts}) > 1:
        raise _incomparable("their errors are mitigated in different ways")
    if parts[0] is None:
        return None
    variants = zip(*(part.others for part in parts if part), strict=True)
    return Mitigated(tuple(map(concatenate, variants)), parts[0].combine)


def _incomparable(cause: str) -> QanomError:
    return QanomError(f"These states cannot be compared with the earlier ones: {cause}.")
