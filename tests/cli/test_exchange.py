import json
from collections import Counter
from pathlib import Path

import cirq
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray

from qanom import IQPFeatureMap, QuantumKernel, estimate_overlaps, open_run
from qanom.protocols import RandomizedMeasurements
from tests.cli.test_run import scores

ROWS = np.array([[0.3, -0.7, 1.1], [-0.2, 0.4, 0.9], [0.5, 0.1, -0.3]])


def kernel_file(path="kernel.h5"):
    return xarray.load_dataset(path)


def test_an_exported_kernel_has_error_bars_and_row_ids(qanom, finished):
    finished()
    for suffix in ("h5", "npz", "csv"):
        qanom(f"export run -o kernel.{suffix}")
    kernel, table = kernel_file(), pd.read_csv("kernel.csv", float_precision="round_trip")
    assert np.array_equal(kernel["test_row"], scores()["row"])
    assert set(kernel["reference"].values) < set(kernel["row"].values) < set(range(120))
    assert float(kernel["test_value"].sel(test_row=125).max()) < float(kernel["value"].median())
    assert 0 < kernel["stderr"].max() <= 0.5 / np.sqrt(200)
    assert np.array_equal(np.load("kernel.npz")["value"], kernel["value"])
    entry = table[table["block"] == "test"].iloc[7]
    assert entry["value"] == kernel["test_value"].sel(
        test_row=entry["row"], reference=entry["column"]
    )
    assert "belongs to the run" in qanom.refuses("export run -o run/run.h5")


def test_a_whole_run_travels_as_one_file(qanom, finished):
    finished()
    qanom("export run --what run --with-carried -o whole.h5")
    with xarray.open_datatree("whole.h5") as tree:
        total = sum(segment["packed"].size for segment in tree["segments"].children.values())
    assert total == qanom("info whole.h5 --verify")["shots"]
    assert open_run("whole.h5").shots.equals(open_run("run").shots)
    qanom("analyze whole.h5 --no-report -o direct")
    qanom("import whole.h5 -o copy")
    assert qanom("run -o copy --no-report")["new_circuits"] == 0
    assert scores("direct").equals(scores())
    assert scores("copy").equals(scores())
    assert qanom("info copy")["complete"]


def test_an_altered_run_file_is_never_read(qanom, finished):
    finished()
    qanom("export run --what run -o whole.h5")
    with h5py.File("whole.h5", "r+") as file:
        next(iter(file["segments"].values()))["packed"][0, 0, 0] ^= 1
    assert "is altered" in qanom.refuses("analyze whole.h5 -o direct")
    assert "is altered" in qanom.refuses("import whole.h5 -o copy")
    assert not Path("copy").exists()


def test_exported_circuits_are_those_that_gave_the_shots(qanom, finished):
    finished("--detector ocsvm --protocol projected --shots 20000")
    qanom("export run --what circuits --limit 5 -o circuits")
    index = pd.read_csv("circuits/circuits.csv")
    assert len(index) == 5
    for name, segment, item, setting, _ in index.values:
        circuit = cirq.read_json(f"circuits/{name}.json")
        expected = abs(circuit.final_state_vector(ignore_terminal_measurements=True)) ** 2
        outcomes = xarray.load_dataset(f"run/{segment}")["packed"][item, setting, :, 0] >> 5
        seen = np.bincount(outcomes, minlength=8) / 20_000
        assert (abs(seen - expected) < 5 * np.sqrt(expected / 20_000) + 1e-4).all()
        assert "OPENQASM 2.0" in Path(f"circuits/{name}.qasm").read_text()


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Outcomes and unitaries as another laboratory might hand them over."""
    folder = tmp_path_factory.mktemp("elsewhere") / "run"
    QuantumKernel(IQPFeatureMap(), RandomizedMeasurements(20, 30, "haar"), store=folder)(ROWS)
    shots = open_run(folder).shots
    return shots["outcomes"].values, shots["unitaries"].values


def as_counts(outcomes, spell):
    return [[Counter(map(spell, shots)) for shots in point] for point in outcomes.tolist()]


@pytest.mark.parametrize("form", ["npz", "h5", "json", "qiskit.json", "hex.json"])
def test_every_form_of_shots_gives_the_same_kernel(qanom, elsewhere, form):
    outcomes, unitaries = elsewhere
    np.savez("shots.npz", outcomes=outcomes, unitaries=unitaries)
    with h5py.File("shots.h5", "w") as file:
        file["outcomes"] = outcomes
    spellings = {
        "json": "{:03b}".format,
        "qiskit.json": lambda n: f"{n:03b}"[::-1],
        "hex.json": hex,
    }
    for suffix, spell in spellings.items():
        Path(f"shots.{suffix}").write_text(json.dumps(as_counts(outcomes, spell)))
    order = "little" if form == "qiskit.json" else "big"
    qanom(f"import shots.{form} --qubits 3 --bit-order {order} -o run")
    qanom("export run --subset 0,1 -o kernel.h5")
    xarray.testing.assert_allclose(
        kernel_file().drop_vars(["row", "column"]), estimate_overlaps(outcomes, 3, qubits=[0, 1])
    )


def test_shots_under_other_settings_are_never_combined_silently(qanom, elsewhere):
    outcomes, unitaries = elsewhere
    np.savez("a.npz", outcomes=outcomes[:1], unitaries=unitaries)
    np.savez("b.npz", outcomes=outcomes[1:2], unitaries=1j * unitaries)
    np.savez("other.npz", outcomes=outcomes[2:], unitaries=unitaries[::-1])
    np.savez("mixed.npz", outcomes=outcomes[:2], unitaries=[unitaries, unitaries[::-1]])
    np.savez("bare.npz", outcomes=outcomes[2:])
    tail = "--qubits 3 --bit-order big -o run"
    assert "--bit-order" in qanom.refuses("import a.npz -o run")
    assert "different settings" in qanom.refuses(f"import mixed.npz {tail}")
    assert qanom(f"import a.npz b.npz a.npz {tail}")["points"] == 2
    assert "different settings" in qanom.refuses(f"import other.npz --same-settings {tail}")
    assert "--same-settings" in qanom.refuses(f"import bare.npz {tail}")
    assert qanom(f"import bare.npz --same-settings {tail}")["points"] == 3
    assert np.array_equal(open_run("run").shots["outcomes"], outcomes)
    assert qanom("export run --estimator shadow --shots 10 --settings 15 -o k.csv")["shots"] == 450
    assert "qanom export" in qanom.refuses("analyze run")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[[{"01": 0.5, "10": 0.5}]]', "not probabilities"),
        ('[[{"01": 2, "110": 2}]]', "one length"),
        ('[[{"01": 2}], [{"01": 2}, {"01": 2}]]', "different numbers of settings"),
        ('[[{"01": 1}]]', "at least 2 shots"),
        ('{"01": 2}', "a list for each point"),
        ("7", "a list for each point"),
        ("[", "cannot be read"),
    ],
)
def test_malformed_counts_are_explained(qanom, content, message):
    Path("shots.json").write_text(content)
    assert message in qanom.refuses("import shots.json --bit-order big -o run")
    assert not Path("run").exists()


def test_the_trapped_ions_give_their_published_purities(qanom, shared_data):
    qanom(f"import {shared_data / 'trapped_ions.npz'} --bit-order big -o run")
    qanom("export run -o kernel.h5")
    published, kernel = np.load(shared_data / "trapped_ions.npz"), kernel_file()
    assert kernel["value"].shape == (6, 6)
    assert np.allclose(np.diag(kernel["value"])[:3], published["purity"][:, -1], rtol=0, atol=1e-9)
    assert np.allclose(
        kernel["purity_stderr"][:3], published["purity_stderr"][:, -1], rtol=0, atol=1e-9
    )
