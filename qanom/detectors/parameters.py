"""What a detector is told: its parameters, their checks, and how it reads a table."""

import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from qanom.core.limits import MAX_QUBITS, check_choice, check_count
from qanom.core.spec import WINDOWING, Spec
from qanom.detectors.conformal import calibration_size
from qanom.detectors.preprocessing import PREPROCESSINGS
from qanom.detectors.threshold import check_rate
from qanom.errors import QanomError
from qanom.feature_maps import FeatureMap, IQPFeatureMap
from qanom.kernels import QuantumKernel
from qanom.tables import FrameReader

DEFAULT_QUBITS = 6
TRAININGS = ("auto", "clean", "unlabelled")
_LEAST_ROWS = 3


@dataclass(eq=False, repr=False)
class DetectorParameters(BaseEstimator):
    """The part of `Detector` that needs no fit. A subclass's constructor may leave out a field."""

    kernel: QuantumKernel | None = None
    nu: float = 0.1
    n_qubits: int | None = None
    _: KW_ONLY
    preprocessing: str | None = None
    training: str = "auto"
    false_alarm_rate: float | None = 0.05
    random_state: int = 0

    name: ClassVar[str]
    default_protocol: ClassVar[str] = "inversion"
    default_entanglement: ClassVar[str] = "all"
    # It uses the encoding but no quantum kernel.
    classical: ClassVar[bool] = False

    _reader = FrameReader({})
    # The rows in a sample.
    _window = 1

    @classmethod
    def protocol_defaults(cls, feature_map: FeatureMap) -> dict[str, Any]:
        """The protocol's parameters, where the user gives it by name or not at all."""
        return {}

    def unused_parameters(self) -> tuple[str, ...]:
        """The detector's or the protocol's parameters that have no effect, given the others."""
        return ()

    def _n_held_out(self, n_rows: int) -> int:
        return 0 if self.false_alarm_rate is None else calibration_size(n_rows)

    def _n_rotations(self) -> int:
        """How many views along random axes it takes, or 0 for one along the principal axes."""
        return 0

    def _fills_any_width(self, kernel: QuantumKernel) -> bool:
        """Whether its encoding can give more angles than the table has columns."""
        return False

    def _check(self, n_train: int) -> None:
        """Refuse the subclass's own settings, or a training set too large for it."""

    def set_columns(
        self,
        *,
        label: str | None = None,
        anomaly_value: Any = (),
        normal_value: Any = (),
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        time: str | int | Sequence[str] | None = None,
        missing: str = "error",
        window: int | None = None,
        period: str | float | None = None,
        strict: bool = True,
    ) -> Self:
        """Have `fit` read a data frame as `qanom run` reads a file. Clones keep this.

        Args:
            label: The column that marks anomalies. Only the normal rows train.
            anomaly_value: Its anomalous value or values, unless they are 0/1 or true/false.
            normal_value: Its normal value or values. All others are then anomalous.
            ignore: Columns that are not features.
            categorical: Columns of categories, or "auto" for text whose values repeat.
            time: The clock: a column, "rows" for the order of the rows, or "none" for independent
                rows. By default it is found.
            missing: "error", "fill", or "drop" to leave out training rows with gaps.
            window: In a log, a sample is the level, spread and change of that many latest rows.
            period: A cycle of the log that is normal, such as "1d", or in the clock's own units.
            strict: Whether to refuse a name that the frame lacks, or only to warn.

        Example:
            >>> import pandas as pd
            >>> from qanom import JoinedViews
            >>> frame = pd.DataFrame({"load": range(60), "mode": ["day", "night"] * 30})
            >>> detector = JoinedViews().set_columns(categorical=["mode"]).fit(frame)
            >>> detector.predict(pd.DataFrame({"load": [30], "mode": ["test"]}))
            array([-1])
        """
        given = {"label": label, "anomaly_value": anomaly_value, "normal_value": normal_value}
        given |= {"ignore": ignore, "categorical": categorical, "time": time, "missing": missing}
        data = Spec().updated(given | {"window": window, "period": period}).data
        options, self._window = data.reading(*WINDOWING), data.window or 1
        self._reader = replace(self._reader, options=options, strict=strict)
        return self

    def reading_with(self, reader: FrameReader) -> Self:
        """Have a detector that was fitted on a table's features read later rows by that reader."""
        assert reader.schema is not None
        self._reader = reader
        if (names := reader.schema.feature_names(self.n_features_in_)) is not None:
            self.feature_names_in_ = np.array(names, object)
        return self

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        # A command sets these, whether or not the subclass's constructor takes them.
        for name in (*DetectorParameters._get_param_names(), "_window", "_run_length"):
            if name in vars(self):
                vars(twin).setdefault(name, vars(self)[name])
        if self._reader.options:
            twin._reader = FrameReader(self._reader.options, self._reader.strict)
        return twin

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "offset_")
        return self._read(X)

    def _read(self, X: Any) -> np.ndarray:
        return validate_data(self, self._reader.later(X), dtype=np.float64, order="C", reset=False)

    def width_for(self, n_rows: int, n_columns: int) -> int:
        """The number of angles in a view, for a table of that shape. It checks all parameters."""
        return self._checked_width(self.build_kernel(), n_rows, n_columns)

    def build_kernel(self) -> QuantumKernel:
        """A clone of `kernel` with its defaults filled in."""
        if not isinstance(self.kernel, QuantumKernel | None):
            raise QanomError(f"kernel must be a QuantumKernel, not {self.kernel!r}.")
        kernel = QuantumKernel() if self.kernel is None else clone(self.kernel)
        named = kernel.feature_map is not None
        usual = IQPFeatureMap(scale="auto", entanglement=self.default_entanglement)
        kernel.feature_map = kernel.resolved_feature_map() if named else usual
        kernel.protocol = given = kernel.protocol or self.default_protocol
        kernel.protocol = protocol = kernel.resolved_protocol()
        if isinstance(given, str):
            kernel.feature_map.check()
            preferred = self.protocol_defaults(kernel.feature_map).items()
            protocol.set_params(**{k: v for k, v in preferred if k in protocol.get_params()})
        return kernel

    def _checked_width(self, kernel: QuantumKernel, n_rows: int, n_columns: int) -> int:
        kernel.check()
        if not (isinstance(self.nu, numbers.Real) and 0 < float(self.nu) <= 1):
            raise QanomError(f"nu must be above 0 and at most 1, not {self.nu!r}.")
        if self.false_alarm_rate is not None:
            check_rate(self.false_alarm_rate)
        check_choice("training", self.training, TRAININGS)
        check_choice("preprocessing", self.preprocessing_for(kernel), PREPROCESSINGS)
        check_count("random_state", self.random_state, 0, 2**32 - 1)
        if n_rows < _LEAST_ROWS:
            raise QanomError(
                f"{n_rows} sample(s) are too few to train on: at least {_LEAST_ROWS} rows are "
                "needed, and 38 for a false-alarm rate of 0.05."
            )
        width = self._width(kernel, n_columns)
        self._check(n_rows - self._n_held_out(n_rows))
        return width

    def preprocessing_for(self, kernel: QuantumKernel) -> str:
        """The preprocessing. By default a user's circuit gets none: its symbols may be physical."""
        feature_map = kernel.feature_map
        own = feature_map.fixed_width() is not None and feature_map.scale != "auto"
        return self.preprocessing or ("none" if own else "auto")

    def _width(self, kernel: QuantumKernel, n_columns: int) -> int:
        fixed, as_given = kernel.feature_map.fixed_width(), self.preprocessing_for(kernel) == "none"
        if fixed not in (None, n_columns) and as_given:
            raise QanomError(
                f"The circuit has {fixed} symbol(s), and the table {n_columns} column(s). To have "
                'qanom turn the columns into their values, give preprocessing="auto".'
            )
        usual = n_columns if as_given else min(DEFAULT_QUBITS, n_columns)
        width = fixed or (usual if self.n_qubits is None else self.n_qubits)
        check_count("The number of qubits", width, 1, MAX_QUBITS)
        if self._fills_any_width(kernel):
            return width
        if fixed is None and self._n_rotations():
            return min(width, n_columns)
        if width > n_columns:
            raise QanomError(
                f"{width} qubits are more than the table's {n_columns} feature(s). "
                f"Take at most {n_columns}."
            )
        return width
