"""From a template to a program that a device accepts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import cirq
import networkx as nx
import numpy as np
import sympy

from qanom.calibration.placement import Chip, Lanes, Workload
from qanom.compilation.commuting import side_by_side
from qanom.compilation.lowering import ANY_PULSE, in_rotating_frames, lower, without_z_gates
from qanom.compilation.program import Program
from qanom.compilation.rotations import isolate_symbols
from qanom.compilation.routing import Route, route_to_own_sites, routes
from qanom.compilation.schedule import schedule, workload_of
from qanom.compilation.target import Target
from qanom.compilation.variants import in_moments, varied
from qanom.errors import QanomError
from qanom.records import Template

_PHASED_X = cirq.PhasedXPowGate(phase_exponent=0.1, exponent=0.3)


def compile_template(
    template: Template,
    target: Target,
    *,
    exclude: Sequence[str] = (),
    pin: Sequence[str] = (),
    lanes: Lanes = 1,
    on: Sequence[Sequence[cirq.Qid]] | None = None,
) -> Program:
    """Compiles with the symbols in place, so every row runs the same gates, even where x = y.

    `on` gives each lane's qubits, for a template that needs no routing.
    """
    *gates, measurement = template.circuit.all_operations()
    measured = [qubit.x for qubit in measurement.qubits]  # type: ignore[attr-defined]
    direct = Route(isolate_symbols(gates), range(template.n_qubits))
    if on is not None or target.snapshot is None:
        on = on or [cirq.LineQubit.range(template.n_qubits)]
        program = replace(_unplaced(template, direct, measured, target), lanes=on)
    else:
        needed = template.n_qubits * (1 if lanes == "auto" else lanes)
        chip = _working_chip(target, exclude, pin, needed)
        program = _route_and_place(template, direct, measured, target, chip, lanes)
        best = tuple(map(tuple, program.details()["measured"]))
        if template.measured_on not in (None, best):
            program = _on_given_qubits(template, direct, target, chip)
    if target.device is not None:
        try:
            target.device.validate_circuit(
                program.example() if program.finishing else program.circuit
            )
        except ValueError as error:
            raise QanomError(
                f"The device refuses the circuit that {type(target.gateset).__name__} gives: "
                f"{str(error).splitlines()[0]}"
            ) from error
    return program


def _working_chip(target: Target, exclude: Sequence[str], pin: Sequence[str], needed: int) -> Chip:
    """A faulty qubit is left out, unless it is pinned and the other pinned ones are too few."""
    assert target.snapshot is not None
    working = [name for name in pin if name not in target.faulty]
    if len(working) < min(len(pin), needed):
        raise QanomError(
            f"Qubit {min(target.faulty & set(pin))} is pinned, and {target.snapshot.device} "
            "reports it as out of order. Pin another, or wait until it is back."
        )
    listed = target.faulty & target.snapshot.qubits.keys()
    return Chip(target.snapshot, sorted(set(exclude) - target.faulty | listed), working)


def _route_and_place(
    template: Template, direct: Route, measured: list[int], target: Target, chip: Chip, lanes: Lanes
) -> Program:
    n_sites, qubit_of = template.n_qubits, target.qubits
    least = 1 if lanes == "auto" else lanes
    fits = least * n_sites <= chip.usable.sum()
    candidates = routes(list(direct.operations), n_sites, _open_graph(chip, n_sites))
    for route in candidates if fits else ():
        # Lowering is the slow step, so a route is first tried with its couplers alone.
        if chip.place(_couplers_only(route, n_sites), 1) is None:
            continue
        # Variants are placed as the plain circuit is, so that all meet the same noise.
        program = _unplaced(replace(template, variants=()), route, measured, target)
        workload = workload_of(program.gates, n_sites, program.measured)
        if placements := chip.place(workload, lanes):
            if template.rewrites_native_gates:
                program = _unplaced(template, route, measured, target)
                workload = workload_of(program.gates, n_sites, program.measured)
            return replace(
                program,
                template=template,
                lanes=[[qubit_of[name] for name in names] for names in placements],
                fidelities=[chip.fidelity(workload, names) for names in placements],
            )
    wanted = f"{lanes} separate groups of {n_sites}" if least > 1 else str(n_sites)
    pinned = " that suit the pinned ones" if chip.pinned.any() else ""
    raise QanomError(
        f"The circuit needs {wanted} connected qubits, and none{pinned} were found among the "
        f"{chip.usable.sum()} usable on {chip.snapshot.device}. Use fewer qubits or lanes, or "
        "exclude or pin fewer."
    )


def _on_given_qubits(template: Template, direct: Route, target: Target, chip: Chip) -> Program:
    """For a template that measures all its qubits, on those that `measured_on` names."""
    lanes, sites = template.measured_on or (), cirq.LineQubit.range(template.n_qubits)
    places = [[chip.names.index(name) for name in lane] for lane in lanes]
    coupled = np.all([np.isfinite(chip.coupling[np.ix_(on, on)]) for on in places], axis=0)
    route = route_to_own_sites(direct.operations, nx.from_numpy_array(coupled, nodelist=sites))
    if route is None or not chip.usable[places].all():
        raise QanomError(
            f"The earlier states ran on the qubits {', '.join(lanes[0])}, which are out of order "
            "or not coupled as this circuit needs. Pin other qubits, and train on those."
        )
    program = _unplaced(template, route, list(route.final), target)
    workload = workload_of(program.gates, len(sites), program.measured)
    return replace(
        program,
        lanes=[[target.qubits[name] for name in lane] for lane in lanes],
        fidelities=[chip.fidelity(workload, lane) for lane in lanes],
    )


def _open_graph(chip: Chip, n_sites: int) -> nx.Graph:
    allowed = chip.pinned if chip.pinned.sum() >= n_sites else chip.usable
    return nx.from_numpy_array(np.isfinite(chip.coupling) & np.outer(allowed, allowed))


def _couplers_only(route: Route, n_sites: int) -> Workload:
    pairs = {tuple(sorted(op.qubits)) for op in route.operations if len(op.qubits) == 2}
    couplers = cirq.Circuit(cirq.CZ(*pair) for pair in sorted(pairs))
    return workload_of(couplers, n_sites, ())


def _unplaced(template: Template, route: Route, measured: list[int], target: Target) -> Program:
    lowered = lower(side_by_side(route.operations), target.gateset)
    takes_z, takes_pulse = target.takes(cirq.Z**0.3), target.takes(ANY_PULSE)
    in_frames = target.turns_frames or (not (takes_z or takes_pulse) and target.takes(_PHASED_X))
    finishing = None if takes_z or takes_pulse or in_frames else target.gateset
    timed = []
    if template.rewrites_native_gates:
        timed = varied(lowered, template, target, merges=finishing is not None)
        lowered = (op for _, op in timed)
    axes: dict[Any, Any] = {}
    operations, expressions = _with_plain_symbols(
        in_rotating_frames(lowered, axes) if in_frames else lowered
    )
    gates = in_moments(timed, operations) if timed else schedule(operations)
    return Program(
        template,
        without_z_gates(gates) if takes_pulse and not takes_z else gates,
        [axes.get(expression, expression) for expression in expressions],
        measured=[route.final[qubit] for qubit in measured],
        one_gate_a_moment=target.one_gate_a_moment,
        finishing=finishing,
    )


def _with_plain_symbols(
    operations: Iterable[cirq.Operation],
) -> tuple[list[cirq.Operation], list[sympy.Expr]]:
    """Not every sampler can sweep an expression, so each becomes a symbol of its own."""
    symbol_of: dict[sympy.Expr, sympy.Symbol] = {}

    def symbol(expression: Any) -> sympy.Symbol:
        return symbol_of.setdefault(expression, sympy.Symbol(f"t{len(symbol_of)}"))

    plain = []
    for op in operations:
        gate = op.gate
        if isinstance(gate, cirq.EigenGate) and cirq.is_parameterized(op):
            op = type(gate)(exponent=symbol(gate.exponent)).on(*op.qubits)
        elif isinstance(gate, cirq.PhasedXPowGate) and cirq.is_parameterized(op):
            axis = symbol(gate.phase_exponent)
            op = cirq.PhasedXPowGate(phase_exponent=axis, exponent=gate.exponent).on(*op.qubits)
        plain.append(op)
    return plain, list(symbol_of)


def couplers_of_patch(
    target: Target, exclude: Sequence[str], pin: Sequence[str], n_qubits: int
) -> list[list[int]]:
    """Those among that many good, connected qubits, by their places in the patch."""
    chip = _working_chip(target, exclude, pin, n_qubits)
    if not (patch := chip.patch(n_qubits)):
        raise QanomError(
            f"No {n_qubits} connected qubits were found among the {chip.usable.sum()} usable on "
            f"{chip.snapshot.device}. Use fewer qubits, or exclude or pin fewer."
        )
    return np.argwhere(np.triu(np.isfinite(chip.coupling[np.ix_(patch, patch)]))).tolist()
