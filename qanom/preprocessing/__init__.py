"""From a table's columns to angles: fitted once, then frozen to plain arrays."""

from qanom.preprocessing.encoding import Encoding
from qanom.preprocessing.fitting import PREPROCESSINGS, fit_encoding

__all__ = ["PREPROCESSINGS", "Encoding", "fit_encoding"]
