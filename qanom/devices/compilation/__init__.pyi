from .compiler import compile_template as compile_template
from .compiler import couplers_of_patch as couplers_of_patch
from .program import Program as Program
from .qasm import as_qasm as as_qasm
from .schedule import is_virtual as is_virtual
from .schedule import physical_moments as physical_moments
from .sent import SentCircuit as SentCircuit
from .target import Target as Target
