"""`qanom import` into a run of the manual backend: counts of the circuits that it handed out."""

from __future__ import annotations

import json
import re
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qanom.backends.manual import open_circuits, take_counts
from qanom.core.limits import MAX_SHOTS_PER_CIRCUIT, check_memory
from qanom.errors import QanomError
from qanom.store import FolderStore

_FORM = '{"CIRCUIT": {"0101": 12}}'


class _Object(list):
    """A JSON object's pairs. A dict would hide a key that is given twice."""


def import_counts(files: Sequence[Path], folder: Path, bit_order: str | None) -> dict[str, Any]:
    started, store = time.perf_counter(), FolderStore(folder)
    if bit_order is None:
        raise QanomError(
            "Give --bit-order: little if m[0] is the last digit of a key, as in Qiskit, and big if "
            "it is the first."
        )
    given = [(name.removesuffix(".qasm"), tally) for file in files for name, tally in _read(file)]
    if twice := [name for name, count in Counter(name for name, _ in given).items() if count > 1]:
        raise QanomError(f"The circuit {twice[0]!r} is given twice. Nothing was imported.")
    with store.writing(wait=False):
        awaited = open_circuits(store, [name for name, _ in given])
        counts = {name: _tally(name, tally, awaited[name], bit_order) for name, tally in given}
        still_open = take_counts(store, counts, bit_order)
    return {
        "run": str(folder),
        "circuits": len(counts),
        "shots": sum(tally.total() for tally in counts.values()),
        "circuits_awaited": still_open,
        "next": "import the rest" if still_open else "repeat the command that wrote the circuits",
        "seconds": time.perf_counter() - started,
    }


def _read(file: Path) -> _Object:
    check_memory(20 * file.stat().st_size, f"Reading {file}", "Split it.")
    try:
        content = json.loads(file.read_bytes(), object_pairs_hook=_Object)
    except (ValueError, RecursionError) as error:
        raise QanomError(f"{file} is not JSON: {error}. This run takes {_FORM}.") from None
    if not (content and isinstance(content, _Object)) or not all(
        isinstance(tally, _Object) for _, tally in content
    ):
        raise QanomError(f"{file} must hold the counts of each circuit, like {_FORM}.")
    return content


def _tally(name: str, given: _Object, handle: dict[str, Any], bit_order: str) -> Counter[int]:
    def refusal(fault: str) -> QanomError:
        return QanomError(f"The circuit {name!r} {fault}. Nothing was imported.")

    width, tally = handle["bits"], Counter[int]()
    for key, count in given:
        bits = f"{int(key, 16):0{width}b}" if re.fullmatch("0x[0-9a-fA-F]+", key) else key
        if not re.fullmatch(f"[01]{{{width}}}", bits):
            raise refusal(f"measures {width} bits, and the key {key[:40]!r} is not of that width")
        if type(count) not in (int, float) or not 0 <= count <= MAX_SHOTS_PER_CIRCUIT or count % 1:
            raise refusal(f"has {str(count)[:40]} for the key {key}, which is not a count of shots")
        if (outcome := int(bits[::-1] if bit_order == "little" else bits, 2)) in tally:
            raise refusal(f"has the key {key} twice")
        tally[outcome] = int(count)
    if not tally.total():
        raise refusal("has no shots")
    n_items, n_settings = handle["shape"]
    check_memory(
        16 * n_items * n_settings * tally.total(), f"The job of {name}", "Give fewer shots."
    )
    return tally
