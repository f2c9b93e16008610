"""The table of `qanom export --what physics`."""

from __future__ import annotations

import logging
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qanom.app.runs.circuits import CircuitFiles
from qanom.app.runs.state_settings import listed_subsets
from qanom.errors import QanomError
from qanom.shots import Measurements, Shadows, physics
from qanom.shots.joining import states_settings
from qanom.states import BellShots

log = logging.getLogger("qanom")


def quantities(
    shots: Measurements | BellShots,
    table: pd.DataFrame,
    subsets: str | None,
    paulis: str | None,
    target: Path | None,
) -> pd.DataFrame:
    """Without any choice, the purity and the entropy of all qubits."""
    view = shots if isinstance(shots, BellShots) else Shadows.of(shots)
    if isinstance(shots, Measurements) and not states_settings(shots) and shots.n_settings > 1:
        log.info("The settings are not given, so these values hold only if they were random bases.")
    found: dict[tuple[str, str], Any] = {}
    if target is not None:
        if isinstance(view, BellShots):
            raise QanomError("Two copies of a state show no fidelity. Leave out --target.")
        found["fidelity", target.name] = view.fidelity(_kets(target))
    for word in paulis.upper().replace(" ", "").split(",") if paulis else ():
        if isinstance(view, BellShots):
            found["square", word] = view.squares([word]).isel(string=0)
        else:
            found["expectation", word] = view.expectation(word)
    chosen = {"+".join(map(str, each)): each for each in listed_subsets(subsets)} if subsets else {}
    for name, qubits in (chosen if chosen or found else {"all": range(view.n_qubits)}).items():
        purity = found["purity", name] = view.purity(qubits)
        entropy = physics.entropy(purity["value"].values, purity["stderr"].values, len(qubits))
        found["entropy", name] = physics.dataset(*entropy)
    return pd.concat(
        table.reset_index(names="row").assign(quantity=quantity, of=name, **each.to_pandas())
        for (quantity, name), each in found.items()
    )


def _kets(path: Path) -> Any:
    """From an array, or from a circuit or a folder of them."""
    if path.suffix.lower() not in (".npy", ".npz"):
        kets = [state.amplitudes() for state in CircuitFiles.read(path).circuits]
        return kets if len(kets) > 1 else kets[0]
    try:
        arrays = np.load(path, allow_pickle=False)
        if isinstance(arrays, np.ndarray):
            return arrays
        with arrays:
            (name,) = arrays if len(arrays) == 1 else (n for n in arrays if "ket" in n)
            return arrays[name]
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise QanomError(
            f"{path} must hold one array of amplitudes, or one with ket in its name."
        ) from None
