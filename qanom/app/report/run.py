"""Gathers what report.html shows."""

from __future__ import annotations

import logging
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qanom.app.datasets import Split
from qanom.app.report import figures, page, probing, references
from qanom.app.report.alarms import Alarms
from qanom.app.report.baselines import BASELINES, MOST_TRAINING_ROWS, baseline_scores
from qanom.app.report.bootstrap import RANKING_METRICS, SIGNAL_EFFICIENCY, RowBootstrap, Scored
from qanom.app.report.chip import chip_figure
from qanom.app.report.control import NO_CIRCUIT, control_scores
from qanom.app.report.evaluation import Scores
from qanom.app.report.logs import log_section
from qanom.app.report.metrics import METRIC_NAMES
from qanom.app.report.unusual import unusual_values
from qanom.app.settings.combining import as_flags
from qanom.core.drawing import style
from qanom.core.spec import Spec
from qanom.detectors import Detector
from qanom.detectors.events import Events
from qanom.detectors.reasons import leading
from qanom.devices.calibration.snapshot import Snapshot
from qanom.mitigation import choose_mitigations
from qanom.store import Store

log = logging.getLogger("qanom")

_OURS, _UNENTANGLED = "This run", "Without entanglement (simulated)"
_TOP_ROWS, _TOP_COLUMNS = 15, 6


def report_of(
    spec: Spec,
    split: Split,
    detector: Detector,
    scores: Scores,
    summary: dict[str, Any],
    events: Events | None = None,
) -> tuple[str, dict[str, Any]]:
    """The page, and the findings that join the summary."""
    calibration, kernel = detector.calibration_scores_, detector.kernel_
    n_scores = 0 if calibration is None else len(calibration)
    # A report is passed around, and a path would tell of the user's machine.
    options = {
        k: Path(v).name if k in ("test", "snapshot") else v for k, v in summary["options"].items()
    }
    values: dict[str, Any] = {
        "s": summary,
        "title": Path(options.get("test") or options["table"]).name,
        "flags": [shlex.join(as_flags({k: v})) for k, v in options.items() if k != "table"],
        "notes": split.notes,
        "training_rows": len(split.train),
        "baseline_rows": min(len(split.train), MOST_TRAINING_ROWS),
        "alarms": Alarms.of(split, scores.flagged, detector.false_alarm_rate, n_scores),
        "by_rule": int(np.count_nonzero(scores.flagged & (scores.score <= scores.threshold))),
        "spared": int(np.count_nonzero(~scores.flagged & (scores.score > scores.threshold))),
        "clock": _clock(split),
        "qubits": None if detector.classical else _n_qubits(detector),
        "spent": kernel.spending() if kernel.usage.shots else {},
        "mitigations": _mitigations(detector),
        "metric_names": METRIC_NAMES,
        "top": _most_anomalous(split, scores),
        "warnings": [],
        "remarks": [],
        "figures": {},
    }
    with style():
        if split.train.schema.time is not None:
            values["log"] = log_section(split, scores, events)
        _add_scores(values, split, detector, scores)
        _add_comparison(values, spec, split, detector, scores)
        _add_kernel(values, spec, split, detector)
        if kernel.usage.shots:
            _add_device(values, kernel.lab.store)
            _add_references(values, kernel.lab.store)
        html = page.render("run.html", **values)
    for warning in values["warnings"]:
        log.warning("%s", warning)
    findings = {"diagnostics": values.get("kernel"), "warnings": values["warnings"]}
    if "best" in values:
        findings["rejection"] = values["comparison"][0]["rejection"]
    return html, findings | {"baselines": values["comparison"][1:]}


def _n_qubits(detector: Detector) -> int:
    return detector.kernel_.resolved_feature_map().n_qubits(detector.encoding_.width)


def _clock(split: Split) -> str | None:
    """Which column orders the rows, and how the scored rows lie in time."""
    train, test, name = split.train, split.test, split.train.schema.time
    if name is None or train.times is None:
        return None
    clock = "the order of its lines" if name == "rows" else f"the column {name}"
    text = f"The table is a log. Its clock is {clock}, which is not a feature."
    if split.scores_itself or test.times is None:
        return text
    early = test.times < train.times.max()
    if not early.any():
        return f"{text} The earlier rows trained, and later ones are scored."
    if test.labels is not None and test.labels[early].all():
        return (
            f"{text} The earlier normal rows trained. Later rows are scored, and so are "
            f"{early.sum():,} earlier anomalies."
        )
    if name == "rows":  # each file counts its own lines
        return text
    return f"{text} {early.sum():,} scored rows are earlier than the last row that trained."


def _mitigations(detector: Detector) -> list[str]:
    """Twirls are named, since the settings do not show those of the default."""
    kernel = detector.kernel_
    names = sorted(choose_mitigations(kernel.mitigation, kernel.resolved_protocol()))
    if not kernel.usage.shots:
        return []
    twirls = kernel.experiments(detector.encoding_.width)[0].template.n_twirls
    return names + [f"{twirls} twirls"] * (twirls > 1 and kernel.twirls not in (0, 1))


def _most_anomalous(split: Split, scores: Scores) -> dict[str, Any]:
    top = np.lexsort([-scores.score, ~scores.flagged])[:_TOP_ROWS]
    table = split.test.take(top)
    shown = {"row": table.rows, "score": [f"{score:.4g}" for score in scores.score[top]]}
    if scores.p_value is not None:
        shown["p-value"] = [f"{p:.2g}" for p in scores.p_value[top]]
    verdict = np.where(scores.flagged[top], "flagged", "passed")
    shown["verdict"] = np.char.add(verdict, np.where(scores.uncertain[top], ", within noise", ""))
    carried = table.carried.iloc[:, :_TOP_COLUMNS].fillna("").map(lambda cell: str(cell)[:200])
    shares, normal = scores.shares(top), scores.normal_rows
    named = [leading(row) for row in shares]
    reasons = unusual_values(table, shares, named, normal, split.log)
    return {"own": pd.DataFrame(shown), "carried": carried, "reasons": reasons}


def _add_scores(values: dict[str, Any], split: Split, detector: Detector, scores: Scores) -> None:
    drawn, test = values["figures"], split.test
    drawn["scores"] = figures.score_distribution(scores.score, scores.threshold, test.labels)
    if len(test.schema.columns) == 2 and not (test.schema.categories or split.log):
        try:
            grid = probing.score_grid(detector, split)
        except probing.NotSimulated as reason:
            values["remarks"].append(f"The decision boundary is left out: {reason}.")
            return
        drawn["boundary"] = figures.boundary(
            grid, scores.threshold, test.features, scores.flagged, test.schema.columns
        )


def _add_comparison(
    values: dict[str, Any], spec: Spec, split: Split, detector: Detector, scores: Scores
) -> None:
    labels, seed = split.test.labels, spec.acquisition.seed
    rivals, added = {_OURS: scores.score}, spec.analysis.baseline or ()
    if not detector.classical:
        rivals[NO_CIRCUIT] = control_scores(detector, split)
    rows_used = split.train.features, split.test.features
    rivals |= baseline_scores(*rows_used, seed, split.scores_itself, added)
    if (values["qubits"] or 0) > 1 and spec.acquisition.entanglement != "none":
        try:
            rivals[_UNENTANGLED] = probing.unentangled_scores(spec, split, detector)
        except probing.NotSimulated as reason:
            values["remarks"].append(
                f"The circuit without entanglement is left out: {reason}. A run with "
                "--entanglement none gives it."
            )
    correlations = pd.DataFrame(rivals).rank().corr()[_OURS]
    rows: dict[str, dict[str, Any]] = {name: {"detector": name} for name in rivals}
    for name, row in rows.items():
        if labels is not None:
            row |= dict.fromkeys(RANKING_METRICS)
        row["rank_correlation"] = float(correlations[name])
    values["comparison"] = list(rows.values())
    if labels is None or not 0 < labels.sum() < len(labels):
        return
    keys = np.arange(len(labels))
    bootstrap = RowBootstrap(keys, seed=seed)
    drawn = {name: bootstrap.replicates([Scored(keys, labels, s)]) for name, s in rivals.items()}
    own = values["intervals"] = {name: found.intervals() for name, found in drawn.items()}
    gaps = values["gaps"] = {
        name: (drawn[_OURS] - drawn[name]).intervals() for name in list(rivals)[1:]
    }
    for name, row in rows.items():
        row |= {key: own[name][key].value for key in RANKING_METRICS}
    for name, gap in gaps.items():
        found = gap["average_precision"]
        rows[name] |= {"run_ahead_by": found.value, "margin": round(found.high - found.value, 12)}
    values["best"] = max((*BASELINES, *added), key=lambda name: rows[name]["average_precision"])
    values["ranking"], values["signal_efficiency"] = RANKING_METRICS, SIGNAL_EFFICIENCY
    shown = values["figures"]
    shown["precision"], shown["roc"] = figures.ranking_curves(labels, rivals)
    shown["rejection"] = figures.rejection_curves(labels, rivals, own[_OURS]["rejection"])


def _add_kernel(values: dict[str, Any], spec: Spec, split: Split, detector: Detector) -> None:
    if (sample := probing.kernel_sample(detector, split.train.features)) is None:
        return
    drawn = values["figures"]
    if len(history := getattr(detector.kernel_.feature_map, "history_", [])):
        values["objective"] = {"first": history[0], "best": max(history), "steps": len(history)}
    values["kernel"], values["n_blocks"] = sample.figures(), len(detector.measured_blocks())
    values["n_views"] = sample.angles.shape[1] // detector.encoding_.width
    drawn["heat_map"], drawn["spectrum"] = figures.heat_map(sample), figures.spectrum(sample)
    if sample.purity is not None:
        drawn["purities"] = figures.purities(*sample.purity)
    shot_share = None
    if (curves := probing.convergence(detector, sample)) is not None:
        values["advice"], shot_share = curves.advice(), curves.shot_share()
        if shot_share is not None:
            drawn["convergence"] = figures.convergence(curves)
    values["warnings"] += sample.warnings(
        spec.acquisition.settings is not None, spec.acquisition.scale == "auto", shot_share
    )


def _add_references(values: dict[str, Any], store: Store) -> None:
    if checks := sorted(store.records("drift"), key=lambda record: record.description["time"]):
        values["references"] = references.summary(checks)
        values["figures"]["references"] = references.figure(checks)


def _add_device(values: dict[str, Any], store: Store) -> None:
    records = sorted(store.records("readout"), key=lambda record: record.description["time"])
    if not records:
        return
    latest = records[-1].description
    # Another day's calibration of the chip may have favoured other qubits, or other lanes.
    where = [(r["confusion"].shape, r.description["details"].get("measured")) for r in records]
    alike = [
        record["confusion"] for record, at in zip(records, where, strict=True) if at == where[-1]
    ]
    confusion = np.array(alike).reshape(len(alike), -1, 2, 2)
    errors = (confusion[..., 0, 1] + confusion[..., 1, 0]) / 2
    values["figures"]["drift"] = figures.drift(errors)
    whose = "Readout" if len(alike) == len(records) else "On the qubits last used, readout"
    values["drift"] = (
        f"{whose} was calibrated {len(alike)} times. From one calibration to another, a bit's "
        f"error moved by at most {100 * np.ptp(errors, axis=0).max():.2f} points."
        if len(alike) > 1
        else f"{whose} was calibrated once, so no drift of it can show."
    )
    if latest["snapshot"] and (snapshot := store.record("snapshot", latest["snapshot"])):
        chip = Snapshot.model_validate(snapshot.description)
        values["figures"]["chip"] = chip_figure(chip, latest["details"].get("measured", ()))
