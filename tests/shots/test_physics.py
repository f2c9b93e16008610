"""Purities, entropies, fidelities and expectation values, against exact density matrices."""

import cirq
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.physics import errors, measured
from qanom import QanomError, Shadows, StateDetector, open_run
from qanom.backends.noisy import NoisyBackend
from qanom.states import BellShots, RandomizedShots
from tests.states.physics import random_state, shadows_of, string


def holds(found, exact, errors=4):
    return (abs(found["value"] - exact) <= errors * found["stderr"]).all()


def reduced(ket, qubits):
    return cirq.density_matrix_from_state_vector(ket, qubits)


@pytest.mark.parametrize(
    "scheme",
    [(3, "tomography", 27, 10), (5, "Pauli", 300, 1), (5, "Pauli", 40, 20), (4, "Haar", 40, 30)],
)
def test_error_bars_cover_and_are_not_idle(scheme):
    error, bar = np.moveaxis(errors(scheme, 8), 3, 0)
    known = ~np.isnan(error)
    assert known[..., [0, 2]].all()
    # Three standard errors below 95%, for up to 256 estimates.
    assert (abs(error) <= 1.96 * bar)[known].mean() > 0.91
    assert np.median(bar[known]) < 2.5 * np.sqrt(np.nanmean(error**2))


@pytest.mark.parametrize("scheme", [(4, "tomography", 81, 300), (4, "Haar", 300, 100)])
def test_subsets_and_targets_keep_the_order_of_qubits(scheme):
    rng = np.random.default_rng(0)
    pair, rest = random_state(2, rng), random_state(2, rng)
    ket = np.einsum("ca,bd->abcd", pair.reshape(2, 2), rest.reshape(2, 2)).ravel()
    shots = measured(ket, 1, scheme, rng)
    for found, exact in [
        (shots.fidelity(pair, [2, 0]), 1),
        (shots.fidelity(pair, [0, 2]), abs(np.vdot(pair, pair[[0, 2, 1, 3]])) ** 2),
        (shots.purity([0, 1]), np.vdot(*[reduced(ket, [0, 1])] * 2).real),
        (shots.entropy([3]), -np.log2(np.vdot(*[reduced(ket, [3])] * 2).real)),
        (shots.expectation({"IIII": 2, "YIXI": -1}), 2 - np.vdot(ket, string("YIXI") @ ket).real),
    ]:
        assert holds(found, exact) and found["stderr"].item() < 0.05


def test_two_copies_refuse_an_empty_list_of_strings():
    with pytest.raises(QanomError, match="at least one"):
        BellShots(np.zeros((1, 5, 4), int)).squares([])


def test_too_few_shots_say_so():
    rng, ends = np.random.default_rng(0), np.eye(2**12)[[1, -2]] / np.sqrt(2)
    shadows = shadows_of([ends[0] + ends[1]], 100, rng)
    # Hardly a shot tells the two signs apart.
    for target, exact in ((ends[0] + ends[1], 1), (ends[0] - ends[1], 0)):
        assert holds(found := shadows.fidelity(target), exact, 2) and found["stderr"] > 0.5
    assert shadows.purity()["stderr"] > 1 and np.isnan(shadows.entropy(range(9))["value"])


def test_what_a_design_does_not_show_is_nan(caplog):
    shadows = StateDetector().measure([np.eye(32)[3]])
    assert np.isnan(shadows.purity()["value"]) and np.isinf(shadows.expectation("XXXXY")["stderr"])
    assert "neither show every string" in caplog.text and holds(shadows.purity([2, 3, 4]), 1)


@pytest.mark.parametrize(("settings", "stuck"), [(3, 0), (30, 1)])
def test_unknown_settings_that_are_few_or_leave_a_qubit_alone_show_no_purity(settings, stuck):
    outcomes = np.random.default_rng(0).integers(0, 4, (1, settings, 50)) | stuck
    assert np.isnan(Shadows.of(RandomizedShots(outcomes, 2)).purity()["value"])


def test_a_string_on_many_qubits_with_readout_corrected():
    qubits = cirq.LineQubit.range(7)
    plus = cirq.Circuit(cirq.H.on_each(qubits), cirq.Z(qubits[2]))
    detector = StateDetector(27 * 400, NoisyBackend(depolarizing=0, readout_error=0.03))
    found = (shadows := detector.measure([plus])).expectation("X" * 7)
    assert shadows.expectations(["X" * 7]) == pytest.approx(found["value"].item())
    assert holds(found, -1) and found["stderr"] < 0.08  # uncorrected it is -0.65


@given(st.integers(0, 2**32 - 1))
def test_the_fidelities_of_a_basis_add_up_to_one(seed):
    rng = np.random.default_rng(seed)
    shadows = shadows_of([random_state(2, rng)], rng.choice([30, 200]), rng)
    basis = cirq.testing.random_unitary(4, random_state=seed)
    assert sum(shadows.fidelity(ket)["value"].item() for ket in basis) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.purity([0, 0]), "distinct qubits"),
        (lambda s: s.entropy([2]), "from 0 to 1"),
        (lambda s: s.fidelity([1, 0]), "4 amplitudes"),
        (lambda s: s.fidelity([1, 1, 0, 0]), "not normalised"),
        (lambda s: s.fidelity(np.eye(4) / 4), "state vector"),
        (lambda s: s.expectation({"ZZ": 1j}), "real coefficients"),
        (lambda s: s.expectation("Z"), "each of the 2 qubits"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(QanomError, match=message):
        call(Shadows(*np.zeros((2, 5, 2))))


def test_a_qiskit_target_is_read_in_qiskits_order():
    quantum_info = pytest.importorskip("qiskit.quantum_info")
    shadows = Shadows([[1, 0, 0]] * 9, [[2, 2, 2]] * 9)
    assert shadows.fidelity(quantum_info.Statevector.from_label("001"))["value"] == 1


def test_the_command_gives_the_ions_their_stored_fidelities(qanom, shared_data):
    with np.load(path := shared_data / "ion_tomograms" / "counts.npz") as file:
        np.save("kets.npy", np.tile(file["target_kets"], (2, 1)))
        stored = file["fidelity_ml"].ravel()
    qanom(f"import {path} --bit-order big -o run")
    qanom("export run --what physics --target kets.npy --subsets 0,0+1+2 --paulis ZZI -o out.csv")
    table = pd.read_csv("out.csv").set_index(["quantity", "of"]).sort_index()
    assert abs(table.loc["fidelity", "value"] - stored).max() < 0.03
    entropy = open_run("run").shadows.entropy([0])
    assert (
        np.allclose(table.loc[("entropy", "0"), "stderr"], entropy["stderr"]) and len(table) == 120
    )
    pd.read_csv("out.csv")[:3].to_csv("out.csv")
    assert "overwrite" in qanom.refuses("export run --what physics -o out.csv")


@pytest.mark.parametrize("with_unitaries", [True, False])
def test_ten_ions_have_their_published_purities(shared_data, with_unitaries):
    data = np.load(shared_data / "trapped_ions.npz")
    turns = data["unitaries"] if with_unitaries else None
    shadows = Shadows.of(RandomizedShots(data["outcomes"][:3], 10, turns))
    for count in (2, 7, 10):
        found, spread = shadows.purity(range(count)), data["purity_stderr"][:, count - 1]
        assert (abs(found["value"] - data["purity"][:, count - 1]) < 3 * spread).all()
        assert (found["stderr"] < 4 * spread).all()
