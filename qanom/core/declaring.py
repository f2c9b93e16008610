"""Shared parameters are declared and explained once, and each estimator inherits both."""

import inspect
import re
from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

Kind = TypeVar("Kind", bound=type)


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def with_parameters(estimator: Kind) -> Kind:
    """Makes its fields its parameters, and adds those of its bases to its docstring.

    The docstring gets their Args and Attributes before its Example. An entry of its own wins.
    """
    dataclass(estimator, eq=False, repr=False)
    pattern = r"^(Args|Attributes):\n((?:    .*\n)+)\n"
    entries: dict[str, dict[str, str]] = {"Args": {}, "Attributes": {}}
    for kind in reversed(estimator.__mro__):
        text = inspect.cleandoc(kind.__doc__ or "") + "\n\n"
        for title, section in re.findall(pattern, text, re.M):
            entries[title].update(re.findall(r"^    (\w+): (.*\n(?:        .*\n)*)", section, re.M))
    if "Example:" in text:
        explained, names = entries["Args"], inspect.signature(estimator).parameters
        entries["Args"] = {name: explained[name] for name in names if name in explained}
        sections = "".join(
            f"{title}:\n" + "".join(f"    {name}: {entry}" for name, entry in named.items()) + "\n"
            for title, named in entries.items()
            if named
        )
        rest = re.sub(pattern, "", text, flags=re.M)
        estimator.__doc__ = rest.replace("Example:", f"{sections}Example:", 1).rstrip()
    return estimator
