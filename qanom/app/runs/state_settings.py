"""From a spec to a `StateDetector`. What rows have no use for stands among the spec's extras."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, ValidationError

from qanom.app.settings.combining import flag, refuse_changes, row_ranges
from qanom.app.settings.declared import arguments, settings_of
from qanom.app.settings.parts import backend_class
from qanom.core.spec import LIMITS, Acquisition, Count, Spec
from qanom.errors import QanomError
from qanom.lab.measuring import PLACEMENT

if TYPE_CHECKING:
    from qanom.states import StateDetector

ONLY_FOR_STATES = ("train_rows", "kernel", "locality", "subsets", "boundaries", "bit_order")
# How randomized measurements from elsewhere are read as a kernel.
OF_OVERLAPS = ("shots", "settings", "estimator", "subset", "mitigation", "gamma")


class StateSettings(BaseModel):
    """As text or numbers from flags. `StateDetector` checks their values."""

    train_rows: str | None = None
    kernel: str = "marginals"
    locality: int = 3
    subsets: str = "auto"
    boundaries: bool | None = None
    run_length: Count | None = None

    @classmethod
    def of(cls, spec: Spec) -> StateSettings:
        try:
            return cls(**spec.options())
        except ValidationError as error:
            fault = error.errors()[0]
            raise QanomError(f"{flag(str(fault['loc'][0]))}: {fault['msg']}.") from None

    def trained(self, count: int) -> np.ndarray:
        """Which of that many states train. Boundaries need none."""
        if self.train_rows is not None:
            return row_ranges("--train-rows", self.train_rows, np.arange(count))
        if self.boundaries:
            return np.zeros(count, bool)
        raise QanomError(
            f"Say which of the {count:,} states are normal, as in --train-rows "
            f"0:{max(count // 2, 1)}, or ask for their --boundaries. For their kernel or their "
            "physics alone, use `qanom export`."
        )

    def regions(self, positions: np.ndarray | None) -> dict[str, Any]:
        """The arguments that choose the marginals."""
        from qanom.states.regions import SUBSETS, lattice_subsets

        subsets: Any = self.subsets
        if subsets == "lattice":
            if positions is None:
                raise QanomError(
                    "--subsets lattice needs an array positions (qubit, coordinate) in the file "
                    "that is imported. Add it, or list the bonds as 0+1,1+2."
                )
            subsets = lattice_subsets(positions, self.locality)
        elif subsets not in SUBSETS:
            subsets = listed_subsets(subsets, f"{', '.join(SUBSETS)}, lattice, or ")
        return {"locality": self.locality, "subsets": subsets}


OF_ANY_STATES = (*StateSettings.model_fields, "false_alarm_rate", "protocol")
# How the shots of a folder of circuits are read, and how they are taken.
OF_OWN_SHOTS = ("shots", "mitigation", "twirls", "decoupling", "noise_factors", "extrapolation")
_OF_ROWS = {"feature_map", "qubits", "layers", "entanglement", "scale", "preprocessing", "keep"}
_OF_ROWS |= {"settings", "bases", "design", "destructive"}
MEASURING = tuple(name for name in Acquisition.model_fields if name not in _OF_ROWS)


def combined_for_circuits(
    stored: Spec | None, given: Mapping[str, Any], more: tuple[str, ...] = ()
) -> Spec:
    """The given settings over the stored ones. What would mix shots is refused."""
    from qanom.states import StateDetector

    defaults = {"protocol": StateDetector.protocol, "shots": StateDetector.shots}
    # Permission to spend is never inherited.
    spec = (stored or Spec().updated(defaults)).updated(dict.fromkeys(LIMITS) | dict(given))
    declared = settings_of(backend_class(spec) or object) if "backend" in given else ()
    taken = *OF_ANY_STATES, *OF_OWN_SHOTS, *MEASURING, *declared, *more
    check_given(given, (*taken, "table", "metadata"))
    refuse_changes(stored or spec, spec, [name for name in given if name in MEASURING])
    return spec


def listed_subsets(text: str, others: str = "") -> list[list[int]]:
    try:
        return [list(map(int, part.split("+"))) for part in text.split(",")]
    except ValueError:
        raise QanomError(f"--subsets is {others}a list as 0+1,1+2, not {text!r}.") from None


def check_given(given: Iterable[str], names: Collection[str]) -> None:
    """`names` are those that the command takes for these states."""
    if others := [name for name in given if name not in names]:
        listed = f"These do: {', '.join(map(flag, names))}." if 0 < len(names) < 12 else ""
        raise QanomError(f"{flag(others[0])} does not apply to these states. {listed}".strip())


def check_for_a_table(given: Iterable[str]) -> None:
    if others := [name for name in given if name in ONLY_FOR_STATES]:
        raise QanomError(
            f"{flag(others[0])} applies to imported shots and to circuits, not to a table."
        )


def state_detector(
    spec: Spec, backend: Any, store: Any, positions: np.ndarray | None = None
) -> StateDetector:
    from qanom.states import StateDetector

    own = StateSettings.of(spec)
    # The backend has been placed already.
    options = spec.options() | dict.fromkeys([*PLACEMENT, *StateSettings.model_fields])
    options |= {"twirls": None} if options["twirls"] == "auto" else {}
    return StateDetector(
        backend=backend,
        store=store,
        protocol=spec.acquisition.protocol or StateDetector.protocol,
        kernel=own.kernel,
        **own.regions(positions),
        **arguments(StateDetector, options),
    )
