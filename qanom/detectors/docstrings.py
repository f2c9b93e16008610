"""The parameters and attributes that detectors share, written once for all their docstrings."""

import inspect
import re
import textwrap
from typing import TypeVar

Kind = TypeVar("Kind", bound=type)

_PARAMETERS = {
    "kernel": "A `QuantumKernel`. If it names no feature map, that is `IQPFeatureMap` with an "
    "automatic scale. If it names no protocol, the detector chooses one.",
    "nu": "The one-class SVM's ν, in (0, 1]: about that share of the training rows lies outside "
    "its boundary.",
    "n_qubits": "Features after preprocessing. By default 6, or fewer for a narrow table.",
    "n_components": "The number of SVMs.",
    "combine": '"mean", or "max" for the component that finds the row most anomalous.',
    "preprocessing": '"auto", "paper", "paper-whitened" or "none". By default "auto", or "none" '
    "for a circuit of your own whose scale is a number.",
    "training": '"clean" if all training rows are normal, or "unlabelled" if some may be '
    'anomalies. "auto" is the first for new rows, and the second for the training rows themselves.',
    "false_alarm_rate": "The share of normal rows to flag, calibrated on held-out training rows. "
    "With None, all rows train and the SVM's own boundary decides.",
    "psd": 'How a training matrix is repaired: "clip", "shift", "flip" or "none".',
    "all_pairs": "Measure new rows against every training row, not only the support vectors. It "
    "costs more, takes one round, and lets ν or the mitigation change later without new shots.",
    "random_state": "The seed of the hold-out and of the detector's other random choices.",
}
_ATTRIBUTES = {
    "kernel_": "The kernel on angles. `kernel_.usage` counts its circuits and shots.",
    "encoding_": "The frozen preprocessing, scale included.",
    "training_rows_": "The positions in X of the rows that the model was fitted on. With a label, "
    "they count its normal rows.",
    "held_out_rows_": "The positions in X of the rows that only set the threshold.",
    "calibration_scores_": "The sorted scores that p-values are ranked among, or None.",
    "normal_rows_": "The sample of training rows that `explain` compares a row with.",
    "lag_": "How many neighbours in time, on each side, a log's rows resemble. Else 0.",
    "spacing_": "How many rows apart those of a log count as independent, for events. Else 0.",
    "offset_": "`decision_function` is `score_samples` minus this.",
    "n_features_in_": "The number of columns of X.",
    "feature_names_in_": "Their names, if X had any.",
}


def with_shared_entries(detector: Kind) -> Kind:
    """Completes the Args and Attributes of its docstring, which must have an Example."""
    if detector.__doc__ is None:  # python -OO
        return detector
    text, own = inspect.cleandoc(detector.__doc__), {}
    for title in ("Args", "Attributes"):
        pattern = rf"^{title}:\n((?:    .*\n)+)\n"
        section = "".join(re.findall(pattern, text, re.M))
        own[title] = dict(re.findall(r"^    (\w+): (.*(?:\n        .*)*)", section, re.M))
        text = re.sub(pattern, "", text, flags=re.M)
    explained = _PARAMETERS | own["Args"]
    parameters = {name: explained[name] for name in inspect.signature(detector).parameters}
    sections = _section("Args", parameters) + _section(
        "Attributes", _ATTRIBUTES | own["Attributes"]
    )
    detector.__doc__ = text.replace("Example:", f"{sections}Example:", 1)
    return detector


def _section(title: str, entries: dict[str, str]) -> str:
    lines = (
        textwrap.fill(
            " ".join(f"{name}: {text}".split()),
            96,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
        for name, text in entries.items()
    )
    return "\n".join([f"{title}:", *lines, "\n"])
