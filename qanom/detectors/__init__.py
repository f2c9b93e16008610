"""Outlier detectors on a quantum kernel, as scikit-learn estimators."""

from qanom.detectors.base import Detector
from qanom.detectors.ensembles import RotatedBagging, VariableSubsampling
from qanom.detectors.landmarks import BlockBasisOneClassSVM, NystromOneClassSVM
from qanom.detectors.linear import LinearOneClassSVM
from qanom.detectors.ocsvm import QuantumOneClassSVM, RBFOneClassSVM
from qanom.detectors.rounds import MeasuredBlock
from qanom.detectors.views import JoinedViews

__all__ = [
    "BlockBasisOneClassSVM",
    "Detector",
    "JoinedViews",
    "LinearOneClassSVM",
    "MeasuredBlock",
    "NystromOneClassSVM",
    "QuantumOneClassSVM",
    "RBFOneClassSVM",
    "RotatedBagging",
    "VariableSubsampling",
]
