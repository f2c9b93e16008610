import numpy as np
import pytest

from qanom import IQPFeatureMap, QuantumKernel
from qanom.protocols import ProjectedKernel

LINE = IQPFeatureMap(entanglement="line")


class AlongTheLine:
    """Aer's matrix product states, which are quick only if neighbours have successive numbers."""

    def run(self, circuits, **options):
        from qiskit_aer import AerSimulator

        simulator = AerSimulator(method="matrix_product_state")
        return simulator.run(list(map(self.renumbered, circuits)), **options)

    def renumbered(self, circuit):
        from qiskit import QuantumCircuit

        read = {s.qubits[0]: circuit.find_bit(s.clbits[0]).index for s in circuit.data if s.clbits}
        compact = QuantumCircuit(len(read), len(read))
        for step in circuit.data:
            places = [read[qubit] for qubit in step.qubits]
            compact.append(step.operation, places, places if step.clbits else [])
        return compact


def fez_mock(mock_of):
    mock = mock_of("ibm")
    mock.fake = pytest.importorskip("qiskit_ibm_runtime.fake_provider").FakeFez()
    mock.simulator = AlongTheLine()
    return mock


def test_each_of_115_qubits_comes_back_from_ibm_in_its_place(mock_of, tmp_path):
    mock, X = fez_mock(mock_of), np.random.default_rng(0).normal(size=(2, 115))
    kernel = QuantumKernel(
        LINE, ProjectedKernel(250, bases="YZ"), "ibm:ibm_fez", tmp_path, max_shots=1e5
    )
    (value, variance), exact = (
        kernel.coordinates(X),
        QuantumKernel(LINE, ProjectedKernel(None, bases="YZ")),
    )
    assert (abs(value - exact.coordinates(X)[0]) < 5 * np.sqrt(variance)).all()
    assert len(mock.jobs) == kernel.spending()["device_jobs"]
