"""Frozen settings of a run, read strictly from TOML."""

from __future__ import annotations

import difflib
import numbers
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from qanom.errors import QanomError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, numbers.Real) else value


def _several(value: Any) -> Any:
    return () if value is None else [value] if isinstance(value, str | numbers.Real) else value


def _number(value: Any) -> Any:
    """Reads "1e6" and "500" as whole numbers, and "0.7" as a share."""
    if not isinstance(value, str | numbers.Real) or not _NUMBER.fullmatch(str(value)):
        raise ValueError("must be a number")
    if str(value).isdigit():  # a float would round a large seed
        return int(str(value))
    return int(float(value)) if float(value).is_integer() else float(value)


def _size(value: Any) -> Any:
    size = _number(value)
    if not (0 < size < 1 or (isinstance(size, int) and size > 0)):
        raise ValueError("must be a number of rows, or a share between 0 and 1")
    return size


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, numbers.Real | Path) else value


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else _text(value)


def _none_by_name(value: Any) -> Any:
    return "none" if value is None else value


Count = Annotated[int, BeforeValidator(_number), Field(gt=0)]
Natural = Annotated[int, BeforeValidator(_number), Field(ge=0, lt=2**63)]
Size = Annotated[int | float, BeforeValidator(_size)]
Real = Annotated[float, BeforeValidator(_number)]
Number = Annotated[int | float, BeforeValidator(_number)]
Share = Annotated[Real, Field(gt=0, lt=1)]
Rate = Annotated[Real, Field(ge=0, le=1)]
Positive = Annotated[Real, Field(gt=0, allow_inf_nan=False)]
Amount = Annotated[Real, Field(ge=0, allow_inf_nan=False)]
Text = Annotated[str, BeforeValidator(_text)]
Names = Annotated[tuple[Text, ...], BeforeValidator(_listed)]
# Labels may hold commas, so only the table can tell whether one is a list.
Values = Annotated[tuple[Text, ...], BeforeValidator(_several)]


_READING_LISTS = ("anomaly_value", "normal_value", "ignore", "categorical")
READING = ("label", *_READING_LISTS, "time", "missing")
# They make samples of a log's rows, once those are read.
WINDOWING = ("window", "period")
# Settings whose one value is a list. Their flags repeat.
LIST_SETTINGS = (
    *_READING_LISTS,
    "exclude_qubits",
    "pin_qubits",
    "subset",
    "noise_factors",
    "baseline",
)


# Permission to spend, which is never inherited.
LIMITS = ("max_shots", "max_cost")
# How shots are taken and priced. None of these changes a shot.
TERMS = (
    *LIMITS,
    "price_per_job",
    "price_per_circuit",
    "price_per_shot",
    "price_per_gate",
    "price_per_second",
    "minimum_per_job",
    "shot_rate",
    "circuit_seconds",
    "batch_size",
)

# How the noisy backend has drifted, which may change from one command to the next.
DRIFTS = ("drift_phase", "drift_tilt")

# Settings that choose a plug-in.
PLUGINS = ("feature_map", "protocol", "backend", "detector", "mitigation")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Data(Section):
    """Which rows train and which are scored."""

    table: Text = "breast-cancer"
    test: Text | None = None
    label: Text | None = None
    anomaly_value: Values = ()
    normal_value: Values = ()
    ignore: Names = ()
    categorical: Names = ()
    # A column, or one of dates and one of times of day, or "rows" or "none". None finds the clock.
    time: Annotated[str, BeforeValidator(_joined)] | None = None
    missing: Literal["error", "drop", "fill"] = "error"
    window: Annotated[Count, Field(ge=2)] | None = None
    period: Text | None = None
    train_size: Size | None = None
    test_size: Size | None = None
    test_anomalies: Natural | None = None

    def reading(self, *others: str) -> dict[str, Any]:
        """The settings that say how a table is read, where they are not the defaults."""
        return self.model_dump(include={*READING, *others}, exclude_defaults=True)


class Acquisition(Section):
    """What is measured. None leaves a setting to the feature map or the protocol."""

    protocol: str | None = None
    feature_map: str = "iqp"
    qubits: Count | None = None
    layers: Count | None = None
    entanglement: str | None = None
    scale: Positive | Literal["auto"] | None = None
    preprocessing: str | None = None
    shots: Count | None = None
    settings: Count | None = None
    bases: str | None = None
    design: str | None = None
    destructive: bool | None = None
    keep: Literal["bitstrings", "counts"] = "bitstrings"
    seed: Annotated[Natural, Field(lt=2**32)] = 0
    backend: str = "statevector"
    max_bond: Count | None = None
    max_discarded: Rate | None = None
    exclude_qubits: Names | None = None
    pin_qubits: Names | None = None
    lanes: Count | Literal["auto"] | None = None
    snapshot: Text | None = None
    depolarizing: Rate | None = None
    readout_error: Rate | Annotated[tuple[Rate, Rate], BeforeValidator(_listed)] | None = None
    over_rotation: Real | None = None
    idle_dephasing: Real | None = None
    drift_phase: Real | None = None
    drift_tilt: Real | None = None
    device_config_name: Text | None = None
    run_name: Text | None = None
    max_shots: Natural | None = None
    max_cost: Amount | None = None
    price_per_job: Amount | None = None
    price_per_circuit: Amount | None = None
    price_per_shot: Amount | None = None
    price_per_gate: Amount | Annotated[tuple[Amount, Amount], BeforeValidator(_listed)] | None = (
        None
    )
    price_per_second: Amount | None = None
    minimum_per_job: Amount | None = None
    shot_rate: Positive | None = None
    circuit_seconds: Amount | None = None
    batch_size: Count | None = None

    def backend_options(self) -> dict[str, Any]:
        names = {"exclude_qubits", "pin_qubits", "lanes", "snapshot", "depolarizing"}
        names |= {"over_rotation", "idle_dephasing", *DRIFTS, "max_bond", "max_discarded"}
        names |= {"readout_error", "device_config_name", "run_name"}
        return self.model_dump(include=names, exclude_none=True)


class Analysis(Section):
    """How the shots become scores. None leaves a setting to the detector or the protocol."""

    detector: str = "views"
    scorer: str | None = None
    training: str | None = None
    references: Count | None = None
    nu: Annotated[Real, Field(gt=0, le=1)] | None = None
    false_alarm_rate: Annotated[Share | Literal["none"], BeforeValidator(_none_by_name)] = 0.05
    run_length: Annotated[Count, Field(le=10**12)] | None = None
    mitigation: str = "auto"
    twirls: Natural | Literal["auto"] | None = None
    decoupling: bool | None = None
    noise_factors: Annotated[tuple[Number, ...], BeforeValidator(_listed)] | None = None
    extrapolation: str | None = None
    drift: str | None = None
    psd: str | None = None
    components: Count | None = None
    combine: str | None = None
    landmarks: Count | None = None
    landmark_rule: str | None = None
    all_pairs: bool | None = None
    tolerance: Natural | Literal["auto"] | None = None
    estimator: str | None = None
    subset: Annotated[tuple[Natural, ...], BeforeValidator(_listed)] | None = None
    gamma: Positive | None = None
    # Classical detectors to compare with, as module:name.
    baseline: Names | None = None


_SECTIONS: dict[str, type[Section]] = {
    "data": Data,
    "acquisition": Acquisition,
    "analysis": Analysis,
}

SECTION_OF = {name: title for title, section in _SECTIONS.items() for name in section.model_fields}


class Spec(Section):
    data: Data = Data()
    acquisition: Acquisition = Acquisition()
    analysis: Analysis = Analysis()
    # The user's own notes. They are stored with the run and never read.
    metadata: dict[str, Any] = {}

    # The settings that only a plug-in declares. They are checked once it is known.
    extra: dict[str, Any] = {}
    # Plug-ins given as objects, by their setting. None bars one that only a stored run names.
    objects: dict[str, Any] = Field(default={}, exclude=True)
    # What a stored run remembers of a user's own feature map.
    stored_map: dict[str, Any] | None = Field(default=None, exclude=True)

    @classmethod
    def of_run(cls, facts: Mapping[str, Any]) -> Spec:
        """From a run's record. Nothing that it names is imported until the user names it too."""
        options, stored_map = facts["options"], facts.get("feature_map")
        options = {name: value for name, value in options.items() if name != "baseline"}
        barred = [name for name in PLUGINS if ":" in (options.get(name) or "")]
        objects = dict.fromkeys(barred + ["feature_map"] * bool(stored_map))
        return (
            cls().updated(options).model_copy(update={"objects": objects, "stored_map": stored_map})
        )

    def options(self) -> dict[str, Any]:
        """Every setting by its own name, without the sections."""
        sections = self.model_dump(include=set(_SECTIONS)).values()
        flat = {name: value for section in sections for name, value in section.items()}
        return flat | self.extra | {"metadata": self.metadata}

    def chosen(self) -> dict[str, Any]:
        """The settings that are set, as a summary shows them."""
        return {k: v for k, v in self.options().items() if v is not None and k != "metadata"}

    def updated(self, options: Mapping[str, Any]) -> Spec:
        """A copy with other settings, each given by its own name."""
        nested: dict[str, Any] = self.model_dump(exclude={"extra"}) | {
            "stored_map": self.stored_map
        }
        nested["objects"] = {
            name: kept for name, kept in self.objects.items() if name not in options
        }
        extra = dict(self.extra)
        for name, value in options.items():
            if name == "metadata":
                nested[name] = value
            else:
                (nested[SECTION_OF[name]] if name in SECTION_OF else extra)[name] = value
        nested["extra"] = {name: value for name, value in extra.items() if value is not None}
        try:
            return Spec.model_validate(nested)
        except ValidationError as error:
            raise QanomError(_explain(error)) from None


def suggestion(name: str, others: Iterable[str] = ()) -> str:
    close = difflib.get_close_matches(name, [*SECTION_OF, *_SECTIONS, *others], n=1)
    if not close:
        return ""
    place = f" in [{SECTION_OF[close[0]]}]" if close[0] in SECTION_OF else ""
    return f" Did you mean {close[0]!r}{place}?"


def _explain(error: ValidationError) -> str:
    faults = error.errors()
    name = faults[0]["loc"][:2][-1]
    wishes = [
        "be a pair"
        if fault["type"] in ("too_long", "missing")
        else fault["msg"]
        .removeprefix("Input should ")
        .removeprefix("Value error, must ")
        .split(", unable")[0]
        for fault in faults
        if fault["loc"][:2][-1] == name
    ]
    return f"{name} must {', or '.join(dict.fromkeys(wishes))}, not {faults[0]['input']!r}."


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise QanomError(f"Cannot read the spec {path}: {error.strerror}.") from None
    except ValueError as error:
        raise QanomError(f"{path} is not valid TOML: {error}.") from None


def section_options(document: Mapping[str, Any], path: str | Path) -> dict[str, Any]:
    """The settings that a spec's sections name. Files are found from the spec's own folder."""
    options: dict[str, Any] = {}
    for title, section in document.items():
        if title == "metadata":
            options[title] = section
            continue
        if title not in _SECTIONS or not isinstance(section, dict):
            raise QanomError(f"{path}: {title!r} is not a section of a spec.{suggestion(title)}")
        for name, value in section.items():
            of_a_plugin = name not in SECTION_OF and title != "data"
            if not of_a_plugin and SECTION_OF.get(name) != title:
                raise QanomError(f"{path}: [{title}] has no key {name!r}.{suggestion(name)}")
            beside = Path(path).parent / str(value)
            is_file = name in ("table", "test", "snapshot") and beside.is_file()
            options[name] = str(beside) if is_file else value
    return options


def read_options(path: str | Path) -> dict[str, Any]:
    """The settings that a spec file names, checked."""
    options = section_options(read_toml(path), path)
    try:
        Spec().updated(options)
    except QanomError as error:
        raise QanomError(f"{path}: {error}") from None
    return options
