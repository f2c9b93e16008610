"""The flags for quantum states: imported shots, or a folder of circuits."""

from collections.abc import Callable
from typing import Any

import click

# Each setting's placeholder and help. A switch has no placeholder.
_FLAGS = {
    "train_rows": ("A:B", "States: the normal ones, from A up to but without B."),
    "boundaries": (None, "States: find where they change along their parameter."),
    "kernel": ("NAME", "States: marginals, shadow or overlap. [marginals]"),
    "locality": ("K", "States: the most qubits in a marginal. [3]"),
    "subsets": ("NAME", "States: auto, neighbours, all, lattice, or a list as 0+1,1+2. [auto]"),
    "bit_order": ("big|little", "Imported shots: that of the new file. [as the run's]"),
}

KERNEL = ("kernel", "locality", "subsets")
ANALYSIS = ("train_rows", "boundaries", *KERNEL)


def settings(*names: str) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        for name in reversed(names):
            placeholder, text = _FLAGS[name]
            kind: Any = {"metavar": placeholder} if placeholder else {"is_flag": True}
            flag = "--" + name.replace("_", "-")
            function = click.option(flag, default=None, help=text, **kind)(function)
        return function

    return decorate
