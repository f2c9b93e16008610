"""The versions of a run's format: what a reader must know, and how older records are read."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from qanom import __version__
from qanom.errors import QanomError
from qanom.measurements import Measurements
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
        packed = np.packbits(record["bits"][:, :, None], axis=-1)
        variables["shots"] = (), np.arange(packed.shape[1]) < record["shots"][:, None]
    else:
        packed = packed_bits(record, facts["n_qubits"])
    variables["packed"] = (), packed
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


def upgraded_spec(facts: dict[str, Any]) -> dict[str, Any]:
    """The inversion test of version 1 had no tolerance: it counted only all-zero outcomes."""
    options = facts["options"]
    lacking = {"tolerance": 0} if options.get("protocol") == "inversion" else {}
    return facts | {"options": lacking | options}


def packed_bits(document: Document, n_bits: int, prefix: str = "") -> np.ndarray:
    """Version 1 kept one integer a shot, under the name `outcomes`."""
    if f"{prefix}packed" in document:
        return document[f"{prefix}packed"]
    return Measurements.of_integers(document[f"{prefix}outcomes"], n_bits).packed


def sent_at(job: dict[str, Any]) -> str:
    """When a job went out, in UTC. qanom 0.1 kept only the time at which it came back.

    For a job of 0.1 that is still under way it is "", which sorts before every time.
    """
    return job.get("sent") or job.get("time", "")


def billed_counts(job: dict[str, Any]) -> dict[str, int]:
    """For a job of qanom 0.1: the shots that were asked for, or those returned if they are more."""
    if "billed" in job:
        return job["billed"]
    shots = max(job["circuits"] * job["requested_shots"], job.get("shots", 0))
    return {"jobs": 1, "circuits": job["circuits"], "shots": shots}


def calibration_in(job: dict[str, Any]) -> dict[str, Any] | None:
    """The readout calibration that a job holds. qanom 0.1 sent it alone, and kept only its size."""
    if job.keys() & {"calibration", "order", "readout"}:
        return job.get("calibration")
    return {"key": job["job_id"], "lanes": job["circuits"] // 2, "shots": job["requested_shots"]}


def lanes_by_position(job: dict[str, Any], items: np.ndarray, n_lanes: int) -> np.ndarray | None:
    """qanom 0.1 ran a job's item i on lane i modulo their number. None for a later job."""
    return None if "lanes" in job else items % n_lanes


def upgraded_readout(record: Document) -> Document:
    if "reference_outcomes" not in record:
        return record
    packed = packed_bits(record, record["confusion"].shape[1], "reference_")
    return Document(record.description, record.variables | {"reference_packed": ((), packed)})


def checksum(document: Document, content: bytes) -> str:
    """It guards against damage, not forgery, so packed bits, the bulk of a run, take a fast hash.

    All else keeps the SHA-256 of version 1, so that an older qanom can still read an older run
    after this one has analysed it.
    """
    fast = PACKED_BITS in document.description.get("requires", ())
    return (xxhash.xxh3_64 if fast else hashlib.sha256)(content).hexdigest()[:16]


def matches_checksum(path: Path) -> bool:
    def is_named_by(algorithm: Any) -> bool:
        with path.open("rb") as file:
            return path.stem.endswith(f"-{hashlib.file_digest(file, algorithm).hexdigest()[:16]}")

    return is_named_by(xxhash.xxh3_64) or is_named_by("sha256")
