"""A flag for each setting of a spec. `qanom.core.spec` checks their values."""

import re
from collections import deque
from collections.abc import Callable
from typing import Any

import click

# Each setting's placeholder and help. A switch has no placeholder.
_FLAGS: dict[str, tuple[str | None, str]] = {
    "test": ("TABLE", "Rows to score, instead of a held-out split."),
    "label": ("COLUMN", "Marks anomalies. Training then uses normal rows only."),
    "anomaly_value": (
        "VALUE",
        "An anomalous label, unless labels are 0/1 or true/false. Repeatable.",
    ),
    "normal_value": ("VALUE", "A normal label: all others are then anomalous. Repeatable."),
    "ignore": ("A,B", "Columns to carry into the scores without using them. Repeatable."),
    "categorical": ("A,B|auto", "Columns of text or codes to use as features. Repeatable."),
    "time": (
        "COLUMN|rows|none",
        "The clock: a column, the order of the lines, or none for independent rows. [found]",
    ),
    "missing": ("error|drop|fill", "What to do with rows that have gaps. [error]"),
    "window": ("N", "In a log, judge the level, spread and change of the last N rows."),
    "period": ("TIME", "A cycle of the log that is normal, such as 1d, 8h or 1w."),
    "train_size": ("N", "Training rows, or a share of them. [0.7 of the normal rows]"),
    "test_size": ("N", "Rows to score, or a share. [all the rest]"),
    "test_anomalies": ("N", "Anomalies among the held-out rows. [the table's share]"),
    "protocol": (
        "NAME",
        "exact, inversion, swap, randomized or projected; for circuits pauli, bell, inversion or "
        "swap. [the detector's]",
    ),
    "qubits": ("N", "Qubits a row, up to 1,024. [6, or the number of columns]"),
    "feature_map": (
        "NAME",
        "The circuit that encodes a row: iqp, zz, FILE.qasm or module:name. [iqp]",
    ),
    "layers": ("N", "Layers of the feature map. [2]"),
    "entanglement": ("NAME", "all, line, ring, device or none. [views line, others all]"),
    "scale": ("X", "The factor from features to angles. [auto]"),
    "preprocessing": ("NAME", "auto, paper, paper-whitened or none. [auto]"),
    "shots": ("N", "Shots a circuit. [inversion, swap 1000; randomized 333; projected 250]"),
    "settings": ("N", "Random bases a row, for the randomized protocol. [81]"),
    "bases": ("XYZ", "Bases of the projected protocol. [views YZ, others XYZ]"),
    "design": ("NAME", "How those are drawn: auto, haar, pauli or orthogonal. [auto]"),
    "destructive": (None, "The swap test without an ancilla."),
    "keep": ("bitstrings|counts", "Store every shot, or only tallies. [bitstrings]"),
    "seed": ("N", "Seeds the split, the detector and simulated shots. [0]"),
    "backend": (
        "NAME",
        "statevector, mps, qsim, noisy, willow_pink, rainbow, weber, manual, ibm:NAME, iqm:NAME, "
        "braket:ARN, ionq:TARGET, engine:PROJECT/PROCESSOR or module:factory. [statevector]",
    ),
    "max_shots": ("N", "A limit on all the run's shots. A paid backend needs it, or --max-cost."),
    "max_cost": ("X", "A limit on what all the run's shots cost, at your prices."),
    "price_per_job": ("X", "Your price of a job, in any currency. The prices add up."),
    "price_per_circuit": ("X", "Your price of a circuit."),
    "price_per_shot": ("X", "Your price of a shot."),
    "price_per_gate": ("X|X1,X2", "Your price of a gate in one shot, or on one qubit and on two."),
    "price_per_second": ("X", "Your price of a second of device time."),
    "minimum_per_job": ("X", "The least that a job costs."),
    "shot_rate": ("HZ", "Shots a second, for device time. [the device's own, else 5000]"),
    "circuit_seconds": ("S", "Device time to load one circuit. [0]"),
    "batch_size": ("N", "The most circuits in one job."),
    "max_bond": ("N", "The largest bond of a matrix product state. [256]"),
    "max_discarded": ("W", "The weight that a circuit may lose by being cut to that bond. [0]"),
    "exclude_qubits": ("A,B", "Device qubits never to use, such as 4_5."),
    "pin_qubits": ("A,B", "Device qubits to use."),
    "lanes": ("N|auto", "Circuits to run side by side on a large chip. [1]"),
    "snapshot": ("FILE", "Place qubits by this snapshot from `qanom calibrate`."),
    "device_config_name": ("NAME", "The configuration of Engine's processor. [its default]"),
    "run_name": ("NAME", "The automation run that it is taken from. [its default]"),
    "depolarizing": ("P", "Two-qubit gate error of the noisy backend. [0.005]"),
    "readout_error": ("P", "Readout error of the noisy backend. [0.01]"),
    "over_rotation": ("X", "Share by which the noisy backend's gates turn too far. [0]"),
    "idle_dephasing": ("RAD", "Phase that its waiting qubits gather in each layer. [0]"),
    "drift_phase": ("RAD", "Drift of the noisy backend: a phase after each CZ. [0]"),
    "drift_tilt": ("RAD", "Drift of the noisy backend: a rotation before readout. [0]"),
    "detector": (
        "NAME",
        "views, bagging, ocsvm, subsampling, nystrom, block-basis, linear or rbf. [views]",
    ),
    "scorer": ("neighbours|svm", "How the views detector scores the same shots. [neighbours]"),
    "training": ("NAME", "clean, unlabelled or auto. [clean with --label or --test]"),
    "references": ("N", "The most training rows that the views detector measures. [4000]"),
    "nu": ("X", "The one-class SVM's nu. [views and bagging 0.5, others 0.1]"),
    "false_alarm_rate": ("X", "Share of normal rows to flag; none: the SVM's boundary. [0.05]"),
    "run_length": ("N", "The mean number of a log's healthy rows between false events. [5000]"),
    "mitigation": ("NAMES", "auto, none, or readout, purity, depolarizing joined by +. [auto]"),
    "twirls": ("N|auto", "Pauli twirls that share each circuit's shots; 0 for none. [auto]"),
    "decoupling": (None, "Give waiting qubits echo pulses."),
    "noise_factors": ("1,3,5", "Fold circuits by these factors, and extrapolate to no noise."),
    "extrapolation": ("NAME", "The curve for that: richardson, quadratic or linear. [richardson]"),
    "drift": ("NAME", "If a device's drift voids the p-values: refuse, warn or ignore. [refuse]"),
    "psd": ("NAME", "Repair of a training matrix: clip, shift, flip or none. [clip]"),
    "components": ("N", "Views, or ensemble members. [6; bagging 12; subsampling 1 in 100 rows]"),
    "combine": ("mean|max", "How an ensemble's scores are combined. [mean]"),
    "landmarks": ("N", "Rows that each row meets. [nystrom 100, block-basis 80]"),
    "landmark_rule": ("NAME", "How they are chosen: uniform, kmeans or disc. [uniform]"),
    "all_pairs": (None, "Measure new rows against all training rows, so that nu can change later."),
    "tolerance": ("N|auto", "Flipped bits that the inversion test forgives. [auto]"),
    "estimator": ("NAME", "How randomized shots are read: cross, shadow or projected. [cross]"),
    "subset": ("0,1", "Read randomized shots on these qubits only."),
    "gamma": ("X", "Bandwidth of the projected kernel. [5]"),
    "baseline": ("MODULE:NAME", "A scikit-learn or PyOD detector for the report to compare with."),
}

ALL = tuple(_FLAGS)

# For quantum states: imported shots, or a folder of circuits.
_FLAGS |= {
    "train_rows": ("A:B", "States: the normal ones, from A up to but without B."),
    "boundaries": (None, "States: find where they change along their parameter."),
    "kernel": ("NAME", "States: marginals, shadow or overlap. [marginals]"),
    "locality": ("K", "States: the most qubits in a marginal. [3]"),
    "subsets": ("NAME", "States: auto, neighbours, all, lattice, or a list as 0+1,1+2. [auto]"),
    "bit_order": ("big|little", "Imported shots: that of the new file. [as the run's]"),
}
STATE_KERNEL = ("kernel", "locality", "subsets")
STATES = ("train_rows", "boundaries", *STATE_KERNEL)

_OF_PLUGINS = "qanom.plugin_flags"

# Limits, prices and the size of jobs.
TERMS = ALL[ALL.index("max_shots") : ALL.index("batch_size") + 1]
# The feature map and the protocol cannot change. Naming them lets a run use code of your own.
ANALYSIS = ("feature_map", "protocol", "shots", "settings", *ALL[ALL.index("detector") :])
# Baselines stand only in a report.
WITHOUT_A_REPORT = tuple(name for name in ANALYSIS if name != "baseline")


def setting_flags(*names: str) -> Callable[[Any], Any]:
    """Adds those flags."""

    def decorate(function: Any) -> Any:
        for name in reversed(names):
            placeholder, text = _FLAGS[name]
            flag = "--" + name.replace("_", "-")
            kind: Any = (
                {"metavar": placeholder, "multiple": True} if placeholder else {"is_flag": True}
            )
            flag += f"/--no-{flag[2:]}" if name == "decoupling" else ""
            function = click.option(flag, default=None, help=text, **kind)(function)
        return function

    return decorate


def settings(*names: str) -> Callable[[Any], Any]:
    """Adds those flags, and --spec."""
    text = "Settings from a file. Flags override it."
    spec = click.option("--spec", metavar="FILE.toml", multiple=True, help=text)
    return lambda function: spec(setting_flags(*names)(function))


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The settings that the user named, in the spec file or as flags."""
    from qanom.core.spec import read_options

    named: dict[str, Any] = {}
    for path in flags.get("spec", ()):
        named |= read_options(path)
    for name, value in flags.items():
        if name != "spec" and value not in (None, ()):
            named[name] = _merged(name, value) if isinstance(value, tuple) else value
    context = click.get_current_context()
    return named | context.meta.get(_OF_PLUGINS, {})


def without_plugin_flags(
    context: click.Context, command: click.Command, words: list[str]
) -> list[str]:
    """Sets aside the flags that only a plug-in can declare. `given` adds them to the others."""
    known = {flag for own in command.get_params(context) for flag in own.opts + own.secondary_opts}
    if "--spec" not in known:
        return words
    rest, found, queue = [], context.meta.setdefault(_OF_PLUGINS, {}), deque(words)
    while queue:
        flag, equals, value = (word := queue.popleft()).partition("=")
        name = flag[2:].replace("-", "_")
        if flag in known or name in ALL or not re.fullmatch(r"--[a-zA-Z][\w-]*", flag):
            rest.append(word)
        elif equals or not queue or re.match("--?[a-zA-Z]", queue[0]):
            found[name] = value if equals else True
        else:
            found[name] = queue.popleft()
    return rest


def _merged(name: str, values: tuple[str, ...]) -> Any:
    """Of a flag that may have been given more than once."""
    from qanom.core.spec import LIST_SETTINGS

    last, values = values[-1], tuple(dict.fromkeys(values))
    if name in ("anomaly_value", "normal_value"):
        return values
    if name in (*LIST_SETTINGS, "mitigation", "train_rows"):
        return ("+" if name == "mitigation" else ",").join(values)
    if len(values) > 1:
        flag = "--" + name.replace("_", "-")
        click.echo(f"{flag} takes one value, so only {last} counts.", err=True)
    return last


def cluster_options(function: Any) -> Any:
    jobs = click.option("--jobs", type=click.IntRange(1, 1024), help="Local Dask workers.")
    return jobs(click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler.")(function))


report_option = click.option("--report/--no-report", default=True, help="Write report.html.")
wait_option = click.option(
    "--wait/--no-wait", default=True, help="Or submit and exit: the same command collects later."
)
