"""From a table's columns to angles: fitted once, then frozen to plain arrays."""

from qanom.detectors.preprocessing.axes import PREPROCESSINGS, Encoding, fit_encoding
from qanom.detectors.preprocessing.views import ViewEncoding, fit_views

__all__ = ["PREPROCESSINGS", "Encoding", "ViewEncoding", "fit_encoding", "fit_views"]
