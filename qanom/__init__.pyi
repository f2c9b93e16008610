from .app.runs.opening import open_run as open_run
from .app.settings.building import make_detector as make_detector
from .app.workflows.loading import load as load
from .detectors import BlockBasisOneClassSVM as BlockBasisOneClassSVM
from .detectors import JoinedViews as JoinedViews
from .detectors import LinearOneClassSVM as LinearOneClassSVM
from .detectors import NystromOneClassSVM as NystromOneClassSVM
from .detectors import QuantumOneClassSVM as QuantumOneClassSVM
from .detectors import RotatedBagging as RotatedBagging
from .detectors import VariableSubsampling as VariableSubsampling
from .errors import QanomError as QanomError
from .feature_maps import CircuitFeatureMap as CircuitFeatureMap
from .feature_maps import IQPFeatureMap as IQPFeatureMap
from .feature_maps import ZZFeatureMap as ZZFeatureMap
from .kernels import QuantumKernel as QuantumKernel
from .mitigation import repair_psd as repair_psd
from .states import Shadows as Shadows
from .states import StateDetector as StateDetector
from .states.overlaps import estimate_overlaps as estimate_overlaps
from .training import TrainableFeatureMap as TrainableFeatureMap

__version__: str
