"""Vendors' Cirq gate sets and devices, as they come."""

import cirq
import networkx as nx
import numpy as np
import pytest

from qanom.devices.compilation import Target, compile_template
from qanom.feature_maps import IQPFeatureMap
from tests.compilation.jobs import (
    PROTOCOLS,
    GraphDevice,
    ideal_probabilities,
    job_of,
    template_probabilities,
)


def bound_for(target, protocol):
    """A circuit with numbers in place of its symbols, whose outcomes have been checked."""
    job = job_of(PROTOCOLS[protocol], 1 if protocol == "swap" else 3, IQPFeatureMap(layers=2))
    program = compile_template(job.template, target)
    circuit = program.bound(program.sweep_table(job)[0])
    wanted = template_probabilities(job)[0, 0]
    np.testing.assert_allclose(ideal_probabilities(circuit, [], []), wanted, atol=1e-6)
    if target.device is not None:
        target.device.validate_circuit(circuit)
    return circuit


@pytest.mark.parametrize("protocol", ["inversion", "swap"])
@pytest.mark.parametrize("name", ["IonQTargetGateset", "AriaNativeGateset", "ForteNativeGateset"])
def test_ionqs_serializer_takes_the_circuits_of_its_gate_sets(name, protocol):
    ionq = pytest.importorskip("cirq_ionq")
    circuit = bound_for(Target.of("ionq", None, getattr(ionq, name)()), protocol)
    sent = ionq.Serializer().serialize_single_circuit(circuit).input
    assert sent["gateset"] == ("native" if "Native" in name else "qis")


def test_ionqs_device_couples_all_pairs():
    ionq = pytest.importorskip("cirq_ionq")
    circuit = bound_for(Target.of("ionq", ionq.IonQAPIDevice(5)), "projected")
    assert sum(len(op.qubits) == 2 for op in circuit.all_operations()) == 2 * 3
    ionq.Serializer().serialize_single_circuit(circuit)


def test_aqts_device_is_placed_on():
    device, _ = pytest.importorskip("cirq_aqt.aqt_device").get_aqt_device(5)
    bound_for(Target.of("aqt", device), "projected")


@pytest.mark.parametrize("protocol", ["projected", "swap"])
def test_pasqals_device_gets_one_gate_a_moment_between_atoms_in_reach(protocol):
    pasqal = pytest.importorskip("cirq_pasqal")
    device = pasqal.PasqalVirtualDevice(1.1, pasqal.TwoDQubit.rect(1, 5))
    target = Target.of("pasqal", device)
    assert len(target.snapshot.couplers) == 4
    assert all(len(moment) == 1 for moment in bound_for(target, protocol))


def test_iqms_device_is_placed_on_by_its_qubits_names():
    target = Target.of("adonis", pytest.importorskip("iqm.cirq_iqm").Adonis())
    assert "QB3" in target.qubits
    pytest.importorskip("iqm.cirq_iqm.serialize").serialize_circuit(bound_for(target, "inversion"))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_device_without_z_rotations_gets_them_in_the_axes_of_its_pulses(protocol):
    gates = cirq.Gateset(cirq.PhasedXPowGate, cirq.CZ, cirq.MeasurementGate)
    device = GraphDevice(nx.complete_graph(cirq.LineQubit.range(6)), gates)
    bound_for(Target.of("pulses", device), protocol)
