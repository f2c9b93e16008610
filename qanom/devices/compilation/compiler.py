"""From a template to a program that a device accepts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cirq
import networkx as nx
import numpy as np

from qanom.devices.calibration.placement import Chip, Lanes, Workload
from qanom.devices.compilation.native_gates import (
    ANY_PULSE,
    SweptSymbols,
    isolate_symbols,
    to_native,
    without_z_gates,
)
from qanom.devices.compilation.program import Program
from qanom.devices.compilation.routing import Route, route_to_own_sites, routes
from qanom.devices.compilation.schedule import schedule, side_by_side, workload_of
from qanom.devices.compilation.target import Target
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
    """The chip without its faulty qubits. It refuses a pinned one that cannot be spared."""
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
    n_sites, least = template.n_qubits, 1 if lanes == "auto" else lanes
    fits = least * n_sites <= chip.usable.sum()
    candidates = routes(list(direct.operations), n_sites, _open_graph(chip, n_sites))
    for route in candidates if fits else ():
        # Synthesis is the slow step, so a route is first tried with its couplers alone.
        if chip.place(_couplers_only(route, n_sites), 1) is None:
            continue
        # Variants are placed as the plain circuit is, so that all meet the same noise.
        program = _unplaced(replace(template, variants=()), route, measured, target)
        if placements := chip.place(workload_of(program.gates, n_sites, program.measured), lanes):
            if template.rewrites_native_gates:
                program = _unplaced(template, route, measured, target)
            return _on_chip(replace(program, template=template), target, chip, placements)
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
    return _on_chip(_unplaced(template, route, list(route.final), target), target, chip, lanes)


def _on_chip(
    program: Program, target: Target, chip: Chip, lanes: Sequence[Sequence[str]]
) -> Program:
    workload = workload_of(program.gates, program.template.n_qubits, program.measured)
    return replace(
        program,
        lanes=[[target.qubits[name] for name in lane] for lane in lanes],
        fidelities=[chip.fidelity(workload, lane) for lane in lanes],
    )


def _open_graph(chip: Chip, n_sites: int) -> nx.Graph:
    allowed = chip.allowed(n_sites)
    return nx.from_numpy_array(np.isfinite(chip.coupling) & np.outer(allowed, allowed))


def _couplers_only(route: Route, n_sites: int) -> Workload:
    pairs = {tuple(sorted(op.qubits)) for op in route.operations if len(op.qubits) == 2}
    couplers = cirq.Circuit(cirq.CZ(*pair) for pair in sorted(pairs))
    return workload_of(couplers, n_sites, ())


def _unplaced(template: Template, route: Route, measured: list[int], target: Target) -> Program:
    native = to_native(side_by_side(route.operations), target.gateset)
    takes_z, takes_pulse = target.takes(cirq.Z**0.3), target.takes(ANY_PULSE)
    in_frames = target.turns_frames or (not (takes_z or takes_pulse) and target.takes(_PHASED_X))
    finishing = None if takes_z or takes_pulse or in_frames else target.gateset
    symbols = SweptSymbols(in_frames)
    if template.rewrites_native_gates:
        varied = _varied(schedule(native), template, target, merges=finishing is not None)
        moments = [cirq.Moment(symbols.rewritten(moment)) for moment in varied]
        gates = cirq.Circuit.from_moments(*filter(None, moments))
    else:
        gates = schedule(symbols.rewritten(native))
    if not symbols.symbol_of:  # an SDK takes a sweep without symbols for one circuit, or none
        gates.insert(0, cirq.Moment(symbols.identity_gate().on(cirq.LineQubit(0))))
    return Program(
        template,
        without_z_gates(gates) if takes_pulse and not takes_z else gates,
        list(symbols.symbol_of),
        measured=[route.final[qubit] for qubit in measured],
        one_gate_a_moment=target.one_gate_a_moment,
        finishing=finishing,
    )


def _varied(
    circuit: cirq.Circuit, template: Template, target: Target, merges: bool
) -> cirq.Circuit:
    """The native circuit, rewritten by each variant. Nothing may be merged or moved after this.

    With `merges`, each circuit's runs of one-qubit gates are synthesised anew before it is sent.
    """
    if merges and any("decoupling" in variant.identity for variant in template.variants):
        raise QanomError(
            f"{type(target.gateset).__name__} merges a waiting qubit's pulses, which would erase "
            "the echoes. Leave out --decoupling."
        )
    for variant in template.variants:
        if variant.native:
            circuit = _in_gate_set(variant.native(circuit), target.gateset)
    return circuit


def _in_gate_set(circuit: cirq.Circuit, gateset: cirq.CompilationTargetGateset) -> cirq.Circuit:
    """A variant writes its new pulses as PhasedXZ gates, which not every gate set has."""

    def is_foreign(op: cirq.Operation) -> bool:
        return isinstance(op.gate, cirq.PhasedXZGate) and op not in gateset

    moments: list[cirq.Moment] = []
    for moment in circuit:
        if any(map(is_foreign, moment)):
            parts = (to_native([op], gateset) if is_foreign(op) else [op] for op in moment)
            moments += schedule(op for part in parts for op in part).moments
        else:
            moments.append(moment)
    return cirq.Circuit.from_moments(*moments)


def couplers_of_patch(
    target: Target, exclude: Sequence[str], pin: Sequence[str], n_qubits: int
) -> list[list[int]]:
    """The couplers among that many good, connected qubits, which are numbered from 0."""
    chip = _working_chip(target, exclude, pin, n_qubits)
    if not (patch := chip.patch(n_qubits)):
        raise QanomError(
            f"No {n_qubits} connected qubits were found among the {chip.usable.sum()} usable on "
            f"{chip.snapshot.device}. Use fewer qubits, or exclude or pin fewer."
        )
    return np.argwhere(np.triu(np.isfinite(chip.coupling[np.ix_(patch, patch)]))).tolist()
