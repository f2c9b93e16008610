"""The density-matrix backend against the sampler of Cirq's virtual machine. Prints Markdown.

Both run the randomized protocol's compiled 6-qubit circuit under willow_pink's noise. The virtual
machine takes only the first few circuits, since its time is the same for each.
"""

import time

import cirq
import cirq_google
import click
import numpy as np
import qsimcirq
from scipy.stats import chi2

from qanom import IQPFeatureMap, QuantumKernel
from qanom.backends.google import WillowPink
from qanom.backends.sweeps import sweep_of
from qanom.protocols import RandomizedMeasurements
from qanom.records import MEASUREMENT_KEY, Job

DEVICE, QUBITS = WillowPink.name, 6


def cirq_probabilities(circuit: cirq.Circuit, values: cirq.ParamResolver) -> np.ndarray:
    (measurement,) = filter(cirq.is_measurement, circuit.all_operations())
    gates = cirq.Circuit(op for op in circuit.all_operations() if op is not measurement)
    simulator = cirq.DensityMatrixSimulator(dtype=np.complex128)
    return (
        simulator.simulate(gates, values, measurement.qubits).final_density_matrix.diagonal().real
    )


def agreement(results: list[cirq.Result], probabilities: np.ndarray, shots: int) -> float:
    """The p-value of Pearson's test that the results were drawn from those probabilities."""
    seen = [np.bincount(r.data[MEASUREMENT_KEY], minlength=1 << QUBITS) for r in results]
    expected = shots * probabilities
    return chi2.sf(((seen - expected) ** 2 / expected).sum(), expected.size - len(expected))


@click.command(help=__doc__)
@click.option("--rows", default=100, show_default=True)
@click.option("--circuits", default=10, show_default=True, help="For the virtual machine.")
def main(rows: int, circuits: int) -> None:
    backend, feature_map, protocol = WillowPink(), IQPFeatureMap(), RandomizedMeasurements()
    X = np.random.default_rng(0).normal(0, 0.25, (rows + 1, QUBITS))
    kernel = QuantumKernel(feature_map, protocol, backend)
    started = time.perf_counter()
    kernel(X[:1])
    setting_up = time.perf_counter() - started
    kernel(X[1:])
    ours = (time.perf_counter() - started - setting_up) / (rows * protocol.settings)

    template, one = protocol.template(feature_map, QUBITS), np.arange(1)
    settings = protocol.setting_values(QUBITS, circuits, 0)
    seeds = np.zeros((1, circuits), np.uint64)
    job = Job(template, feature_map.parameters(X), one, None, settings, seeds, protocol.shots)
    program, probabilities = backend.program(template), backend.probabilities(job)[0]
    sweep = sweep_of(program.swept_symbols, program.sweep_table(job))
    engine = cirq_google.engine.create_default_noisy_quantum_virtual_machine(
        DEVICE, qsimcirq.QSimSimulator, seed=0
    )
    started = time.perf_counter()
    results = engine.get_sampler(DEVICE).run_sweep(program.circuit, sweep, protocol.shots)
    theirs = (time.perf_counter() - started) / circuits

    gap = abs(probabilities[0] - cirq_probabilities(backend.noisy_circuit(template), sweep[0]))
    p_value = agreement(list(results), probabilities, protocol.shots)
    print(f"| | Circuits | ms a circuit of {protocol.shots} shots |\n|---|---|---|")
    print(f"| Density matrices, to the kernel | {rows * protocol.settings:,} | {1e3 * ours:.3f} |")
    print(f"| The virtual machine's sampler, on qsim | {circuits} | {1e3 * theirs:,.0f} |")
    print(f"\n{theirs / ours:,.0f} times faster, after {setting_up:.1f} s to place and compile.")
    print(f"Largest difference from cirq.DensityMatrixSimulator: {gap.max():.1e}.")
    print(f"The virtual machine's shots fit the probabilities with p = {p_value:.2f}.")
    if gap.max() > 1e-5 or p_value < 1e-4:
        raise click.ClickException("The results disagree.")


if __name__ == "__main__":
    main()
