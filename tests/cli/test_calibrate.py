import json
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import cirq
import networkx as nx
import numpy as np
import pytest
from click.testing import CliRunner

from qanom.backends.resolve import resolve_backend
from qanom.cli.calibrate import command
from qanom.devices.calibration.snapshot import Snapshot
from qanom.errors import QanomError
from qanom.feature_maps import IQPFeatureMap
from qanom.protocols import ProjectedKernel
from tests.compilation.jobs import GraphDevice

LAB = f"{__name__}:lab"
SENT = []


class Lab(cirq.Sampler):
    """A paid line of four qubits. Qubit 0 always reads 0."""

    def run_sweep(self, program, params, repetitions=1):
        SENT.append(len(params) * repetitions)
        results = cirq.Simulator(seed=0).run_sweep(program, params, repetitions)
        for result in results:
            result.measurements["m"][:, 0] = 0
        return results


def lab():
    SENT.clear()
    gateset = cirq.CZTargetGateset()
    return Lab(), GraphDevice(nx.path_graph(cirq.LineQubit.range(4)), gateset), gateset


def calibrate(folder, backend, options):
    arguments = ["--backend", backend, "-o", str(folder), "--layers", "1", *options.split()]
    return json.loads(
        CliRunner().invoke(command, [*arguments, "--json"], catch_exceptions=False).stdout
    )


def test_a_virtual_device_gives_a_snapshot_that_places_a_run_and_a_picture(tmp_path):
    result = calibrate(tmp_path, "rainbow", "--qubits 2 --lanes 2 --exclude-qubits 5_1")
    snapshot = Snapshot.read(result["snapshot"])
    assert snapshot.qubits["5_1"].measured_readout is None
    others = [qubit for name, qubit in snapshot.qubits.items() if name != "5_1"]
    measured, published = np.array(
        [[qubit.measured_readout, qubit.published_readout] for qubit in others]
    ).swapaxes(0, 1)
    # Preparing a 1 takes a pulse, whose error and decay add at most 1%.
    assert (abs(measured - published) < 5 * np.sqrt(published / 10_000) + 0.01).all()
    assert result["shots"] == 60_000 and not np.array_equal(measured, published)
    backend = resolve_backend("rainbow", snapshot=result["snapshot"], lanes=2, exclude_qubits="5_1")
    placed = backend.forecast(ProjectedKernel().template(IQPFeatureMap(layers=1), 2))
    assert placed["qubits"] == result["placement"] == [*snapshot.chosen[0], *snapshot.chosen[1]]
    assert Path(result["picture"]).read_bytes().startswith(b"\x89PNG")


def test_measured_readout_decides_the_qubits_and_no_snapshot_is_overwritten(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=lambda zone: datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC))
    monkeypatch.setattr("qanom.backends.survey.datetime", clock)
    for shots in (10, 20):
        result = calibrate(tmp_path, LAB, f"--qubits 3 --shots {shots} --max-shots 40")
        assert sorted(result["placement"]) == ["1", "2", "3"] and sum(SENT) == 2 * shots
    written = sorted(tmp_path.glob("*-20300102T030405Z*.json"))
    assert sorted(Snapshot.read(path).readout_shots for path in written) == [10, 20]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--qubits 2", "may cost money.* 20,000 shots"),
        ("--qubits 2 --max-shots 19999", "Raise --max-shots"),
        ("--qubits 5 --max-shots 1e6", "5 connected qubits"),
        ("--qubits 2 --max-shots 1e6 --pin-qubits 9", "no qubit '9'"),
        ("--qubits 2 --max-shots 1e6 --protocol exact", "no circuit"),
        ("--qubits 2 --max-shots 1e6 --shots 0", "shots must be"),
        (f"--qubits 2 --max-shots 1e6 -o {Path(__file__).name}/below", "Cannot write"),
    ],
)
def test_a_refusal_comes_before_any_shot(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(Path(__file__).parent)
    with pytest.raises(QanomError, match=message):
        calibrate(tmp_path / "new", LAB, options)
    assert SENT == [] and not (tmp_path / "new").exists()


@pytest.mark.parametrize("backend", ["statevector", "noisy"])
def test_a_backend_without_a_chip_is_refused(tmp_path, backend):
    with pytest.raises(QanomError, match="no device to calibrate"):
        calibrate(tmp_path, backend, "")


def test_the_kept_snapshots_fit_their_devices():
    paths = list((Path(__file__).parents[2] / "calibration").glob("*.json"))
    assert paths
    for snapshot in map(Snapshot.read, paths):
        assert resolve_backend(snapshot.device, snapshot=snapshot).target.snapshot == snapshot
