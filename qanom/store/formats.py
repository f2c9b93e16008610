"""The versions of a run's format: what a reader must know, and how older records are read."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from qanom import __version__
from qanom.errors import QanomError
from qanom.store.documents import Document

FORMAT_VERSION = 2

# A document lists under "requires" those features without which it would be misread.
PACKED_BITS = "packed-bits"
DEALT_BATCHES = "dealt-batches"
REPETITIONS = "repetitions"
_KNOWN_FEATURES = frozenset({PACKED_BITS, DEALT_BATCHES, REPETITIONS})


def requiring(description: dict[str, Any], feature: str) -> dict[str, Any]:
    return description | {"requires": sorted({*description.get("requires", ()), feature})}


def check_format_version(path: Path, header: dict[str, Any]) -> None:
    if (version := header["format_version"]) > FORMAT_VERSION:
        raise QanomError(
            f"{path} has format version {version}, and qanom {__version__} reads "
            f"up to version {FORMAT_VERSION}. Upgrade qanom-cirq to open it."
        )


def checked_features(path: Path, document: Document) -> Document:
    if unknown := set(document.description.get("requires", ())) - _KNOWN_FEATURES:
        raise QanomError(
            f"{path} uses {', '.join(sorted(unknown))}, which qanom {__version__} cannot read. "
            "Upgrade qanom-cirq to open it."
        )
    return document


def upgraded_import(record: Document) -> Document:
    """Version 1 kept an integer a shot, or for shadows a byte a qubit, and no qubits' names."""
    facts, variables = record.description, dict(record.variables)
    if PACKED_BITS in facts.get("requires", ()):
        return record
    if "bases" in record:
        bits = record["bits"][:, :, None]
        variables["shots"] = (), np.arange(bits.shape[1]) < record["shots"][:, None]
    else:
        places = reversed(range(facts["n_qubits"]))
        bits = np.stack([record["outcomes"] >> place & 1 == 1 for place in places], axis=-1)
    variables["packed"] = (), np.packbits(bits, axis=-1)
    return Document({"bit_order": "big", "qubit_names": None} | facts, variables)


def upgraded_intent(intent: Document, experiment: dict[str, Any]) -> Document:
    """Version 1 kept which copy of a state a point is as its last angle, counting from 0."""
    if "repetition" in intent or experiment["feature_map"]["name"] != "states":
        return intent
    dimensions, angles = intent.variables["angles"]
    split = {
        "angles": (dimensions, angles[:, :-1]),
        "repetition": ((), angles[:, -1].astype(int) + 1),
    }
    return Document(intent.description, intent.variables | split)
