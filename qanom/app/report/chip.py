"""A picture of a chip's errors, with the chosen qubits marked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from qanom.devices.calibration.snapshot import Snapshot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHOSEN, _UNKNOWN = "#009e73", "#d9d9d9"


def chip_figure(snapshot: Snapshot, chosen: Sequence[Sequence[str]] = ()) -> Figure:
    """Qubits are shaded by readout error and couplers by gate error. `chosen` lists each lane."""
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

    position = _positions(snapshot)
    points = np.array(list(position.values()))
    width, height = np.ptp(points, axis=0) + 1
    figure = Figure(
        figsize=(max(0.55 * width + 2.2, 7), max(0.55 * height + 1, 3.5)), layout="constrained"
    )
    axes = figure.subplots()

    def shades(name: str, errors: list[float | None]) -> dict:
        percent = 100 * np.array(errors, float)
        known = percent[np.isfinite(percent)]
        # One broken part would otherwise leave all the others the same shade.
        limits = (0.8 * known.min(), np.percentile(known, 95)) if known.any() else (0, 1)
        shaded = colormaps[name].with_extremes(bad=_UNKNOWN)
        return {"array": np.ma.masked_invalid(percent), "cmap": shaded, "clim": limits}

    couplers = LineCollection(
        [[position[name] for name in coupler.qubits] for coupler in snapshot.couplers],
        linewidths=6 if len(snapshot.couplers) <= 2 * len(points) else 1,
        zorder=2,
        **shades("Oranges", [coupler.gate_error for coupler in snapshot.couplers]),
    )
    axes.add_collection(couplers)
    qubits = axes.scatter(
        points[:, 0], points[:, 1], s=620, edgecolors="#555555", linewidths=0.6, zorder=3
    )
    qubits.set(**shades("Blues", [qubit.readout_error for qubit in snapshot.qubits.values()]))
    for name, shade in zip(position, qubits.to_rgba(qubits.get_array()), strict=True):  # type: ignore[arg-type]
        ink = "white" if shade[0] < 0.35 else "black"
        axes.text(*position[name], name, ha="center", va="center", size=7, color=ink, zorder=4)
    coupled = [set(coupler.qubits) for coupler in snapshot.couplers]
    for lane in chosen:
        paths = [[position[a], position[b]] for a, b in pairwise(lane) if {a, b} in coupled]
        axes.add_collection(LineCollection(paths, colors=_CHOSEN, linewidths=14, zorder=1))
        x, y = np.array([position[name] for name in lane]).T
        axes.scatter(x, y, s=1100, c=_CHOSEN, zorder=1)
    for artist, label in ((couplers, "two-qubit gate error (%)"), (qubits, "readout error (%)")):
        figure.colorbar(artist, label=label, extend="max", shrink=0.7, aspect=30, pad=0.02)
    low, high = points.min(axis=0) - 0.6, points.max(axis=0) + 0.6
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    axes.set_title(_title(snapshot, bool(chosen)), size=10)
    axes.set_axis_off()
    return figure


def _title(snapshot: Snapshot, has_chosen: bool) -> str:
    dates = {"published": snapshot.published, "readout measured": snapshot.measured}
    notes = [f"{what} {date:%Y-%m-%d}" for what, date in dates.items() if date]
    heading = snapshot.device + (": chosen qubits in green" if has_chosen else "")
    return "\n".join(filter(None, [heading, ", ".join(notes)]))


def _positions(snapshot: Snapshot) -> dict[str, tuple[float, float]]:
    """Grid qubits stand where their names say, other chips unfold, and ions stand on a circle."""
    import networkx as nx

    names = list(snapshot.qubits)
    cells = [re.fullmatch(r"(-?\d+)_(-?\d+)", name) for name in names]
    if all(cells):
        return {cell[0]: (int(cell[2]), -int(cell[1])) for cell in cells if cell}
    graph = nx.empty_graph(names)
    graph.add_edges_from(coupler.qubits for coupler in snapshot.couplers)
    if len(names) > 3 and graph.size() <= 2 * len(names) and nx.is_connected(graph):
        layout = nx.kamada_kawai_layout(graph, pos=nx.spectral_layout(graph))
        step = np.median([np.linalg.norm(layout[a] - layout[b]) for a, b in graph.edges])
        return {name: tuple(layout[name] / step) for name in names}
    turns = np.exp(2j * np.pi * np.arange(len(names)) / len(names)) * max(len(names) / 6, 1.5)
    return {name: (turn.imag, turn.real) for name, turn in zip(names, turns, strict=True)}
