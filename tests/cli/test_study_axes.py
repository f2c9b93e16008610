"""Every setting can be an axis of a study."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray

from qanom import IQPFeatureMap
from qanom.app.report import page, study
from qanom.core.spec import SECTION_OF, TERMS
from tests.cli.conftest import plant_table
from tests.cli.test_report import Page

USUAL = {"table": "plant.csv", "label": "bad", "test_size": 12, "test_anomalies": 3}
USUAL |= {"train_size": 40, "qubits": 2, "components": 1, "shots": 20}
NOISY, DEVICE = {"backend": "noisy"}, {"backend": "rainbow"}
OCSVM = {"detector": "ocsvm", "protocol": "projected"}
RANDOMIZED = {"detector": "ocsvm", "protocol": "randomized", "settings": 9}
NYSTROM = {"detector": "nystrom", "protocol": "projected", "landmarks": 8}

# Two values, and the other settings under which they matter.
AXES = dict.fromkeys(TERMS, ([10**6, 10**7], {"price_per_job": 1})) | {
    "table": (["plant.csv", "other.csv"], {}),
    "test": (["plant.csv", "other.csv"], {"test_size": None, "test_anomalies": None}),
    "label": (["bad", "worse"], {"table": "other.csv", "ignore": ["count"]}),
    "anomaly_value": (["0", "1"], {"train_size": 3, "test_size": 5, "test_anomalies": 2}),
    "normal_value": ([["0"], ["1"]], {"train_size": 3, "test_size": 5, "test_anomalies": 2}),
    "ignore": ([[], ["flow"]], {}),
    "categorical": ([[], ["count"]], {"table": "other.csv"}),
    "time": (["none", "when"], {"table": "other.csv"}),
    "window": ([2, 3], {"table": "other.csv", "train_size": 80}),
    "period": (["2d", "7d"], {"table": "other.csv", "train_size": 80}),
    "run_length": ([100, 1000], {"table": "other.csv"}),
    "missing": (["drop", "fill"], {}),
    "train_size": ([40, 0.5], {}),
    "test_size": ([10, 20], {}),
    "test_anomalies": ([2, 4], {}),
    "protocol": (["exact", "projected"], {}),
    "feature_map": (["iqp", "tests.cli.test_study_axes:Rounded"], {}),
    "qubits": ([1, 2], {}),
    "layers": ([1, 2], {}),
    "entanglement": (["none", "line"], {}),
    "scale": ([0.5, "auto"], {}),
    "preprocessing": (["auto", "paper"], OCSVM),
    "shots": ([10, 30], {}),
    "settings": ([3, 9], RANDOMIZED),
    "bases": (["YZ", "XYZ"], {}),
    "design": (["auto", "haar"], RANDOMIZED),
    "destructive": ([False, True], NYSTROM | {"protocol": "swap"}),
    "keep": (["counts", "bitstrings"], {}),
    "backend": (["statevector", "noisy"], {}),
    "exclude_qubits": ([["5_2"], ["5_3"]], DEVICE),
    "pin_qubits": ([["5_2", "5_3"], ["5_3", "5_4"]], DEVICE),
    "lanes": ([1, "auto"], DEVICE),
    "depolarizing": ([0.0, 0.01], NOISY),
    "readout_error": ([0.01, [0.01, 0.03]], NOISY),
    "over_rotation": ([0.0, 0.02], NOISY),
    "idle_dephasing": ([0.0, 0.02], NOISY),
    "drift_phase": ([0.0, 0.02], NOISY),
    "drift_tilt": ([0.0, 0.02], NOISY),
    "detector": (["views", "rbf"], {}),
    "scorer": (["neighbours", "svm"], {}),
    "training": (["clean", "unlabelled"], {}),
    "references": ([20, 30], {}),
    "nu": ([0.2, 0.5], OCSVM),
    "false_alarm_rate": ([0.1, "none"], {}),
    "mitigation": (["none", "auto"], NOISY),
    "twirls": ([0, 2], NOISY),
    "decoupling": ([False, True], NOISY),
    "noise_factors": ([[1, 3], [1, 5]], NOISY),
    "extrapolation": (["linear", "richardson"], NOISY | {"noise_factors": [1, 3]}),
    "drift": (["warn", "ignore"], NOISY),
    "psd": (["clip", "flip"], RANDOMIZED),
    "components": ([1, 2], {}),
    "combine": (["mean", "max"], {"detector": "bagging", "protocol": "projected"}),
    "landmarks": ([5, 8], NYSTROM),
    "landmark_rule": (["uniform", "kmeans"], NYSTROM),
    "all_pairs": ([False, True], OCSVM),
    "estimator": (["cross", "shadow"], RANDOMIZED),
    "subset": ([[0], [0, 1]], RANDOMIZED),
    "max_bond": ([4, 8], {"backend": "mps"}),
    "max_discarded": ([0, 0.1], {"backend": "mps"}),
    "tolerance": (["auto", 0], {"protocol": "inversion"}),
    "gamma": ([1.0, 2.0], OCSVM),
    "snapshot": (["a.json", "b.json"], DEVICE),
}
# A study has `seeds`, and runs on no service.
NO_AXES = {"seed", "baseline", "device_config_name", "run_name"}


class Rounded(IQPFeatureMap):
    """Its setting has the name of a metric."""

    def __init__(self, precision=1, scale=1.0):
        super().__init__(scale=scale)
        self.precision = precision

    def parameters(self, angles):
        return super().parameters(angles.round(self.precision))


def run_study(qanom, settings):
    """The spec lies in another folder, beside its tables."""
    Path("specs").mkdir(exist_ok=True)
    Path("plant.csv").rename("specs/plant.csv")
    table = plant_table()
    table.assign(
        flow=-table["flow"],
        worse=table["bad"] | (table.index > 115),
        count=np.arange(len(table)) % 3,
        when=pd.date_range("2026-01-01", periods=len(table)),
    ).to_csv("specs/other.csv", index=False)
    given = (USUAL | settings).items()
    lines = [f"{name} = {json.dumps(value)}" for name, value in given if value is not None]
    Path("specs/study.toml").write_text("\n".join(["[[grid]]", *lines]))
    result = qanom("study specs/study.toml -o out")
    cells = pd.read_csv("out/results.csv").query("not baseline")
    return result, cells, xarray.load_dataset("out/results.nc")


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are built, and not rendered, which would be most of the time."""
    monkeypatch.setattr(study, "saved", lambda *_, **__: b"")
    monkeypatch.setattr(page, "_image", lambda figure: "")


@pytest.mark.parametrize("name", [name for name in SECTION_OF if name not in NO_AXES])
def test_a_setting_as_an_axis(qanom, undrawn, name):
    values, others = AXES[name]
    if name == "snapshot":
        taken = Path(qanom("calibrate --backend rainbow --qubits 2 -o specs")["snapshot"])
        for file in values:
            taken.with_name(file).write_bytes(taken.read_bytes())
    result, cells, dataset = run_study(qanom, others | {name: values})
    assert result["cells"] == cells[name].nunique() == dataset.sizes[name] == 2
    assert cells["roc_auc"].notna().all()
    assert pd.read_csv("out/summary.csv")[name].nunique() == 2


def test_an_axis_of_shots_keeps_its_name(qanom):
    result, cells, dataset = run_study(qanom, {"shots": [10, 30]})
    assert cells["shots"].tolist() == [10, 30]
    assert cells["total_shots"].tolist() == (cells["shots"] * cells["circuits"]).tolist()
    assert cells["total_shots"].sum() == result["shots"] == dataset["total_shots"].sum()
    assert f"{result['shots']:,}shots" in Page("out/report.html").text


def test_a_plugins_setting_with_the_name_of_a_metric(qanom, undrawn):
    own = {"feature_map": "tests.cli.test_study_axes:Rounded", "precision": [2, 3]}
    _, cells, dataset = run_study(qanom, own)
    assert cells["precision_setting"].tolist() == [2, 3] and dataset["precision"].max() <= 1
