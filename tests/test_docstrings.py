"""Every public class and function explains each parameter and attribute, and has an example."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import qanom
from qanom.backends import Backend
from qanom.core.plugins import registered
from qanom.detectors import Detector
from qanom.mitigation import Mitigation
from qanom.protocols import Protocol

MODULES = [
    module.name
    for module in pkgutil.walk_packages(qanom.__path__, "qanom.")
    if ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8")
]
CHOSEN = [
    kind for base in (Backend, Detector, Mitigation, Protocol) for kind in registered(base).values()
]
PUBLIC = {
    thing.__name__: thing
    for thing in (*(getattr(qanom, name) for name in qanom.__all__), *CHOSEN)
    if thing.__module__.startswith("qanom.")
}


def section(thing, title):
    """The names that a section explains."""
    found = re.search(rf"^{title}:\n((?:    .*\n?)+)", inspect.getdoc(thing) or "", re.M)
    return set(re.findall(r"^    \**(\w+):", found[1] if found else "", re.M))


@pytest.mark.parametrize("thing", PUBLIC.values(), ids=list(PUBLIC))
def test_it_has_each_parameter_and_an_example(thing):
    parameters = [] if thing is qanom.QanomError else inspect.signature(thing).parameters
    assert section(thing, "Args") == set(parameters)
    assert ">>>" in (thing.__doc__ or "")


@pytest.mark.parametrize(
    "name", [kind.name for kind in PUBLIC.values() if kind in registered(Detector).values()]
)
def test_a_detector_explains_each_fitted_attribute(name):
    detector = registered(Detector)[name]().fit(np.random.default_rng(0).normal(size=(30, 2)))
    fitted = {name for name in vars(detector) if name.endswith("_") and not name.startswith("_")}
    assert fitted <= section(type(detector), "Attributes")


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, _ = doctest.testmod(
        importlib.import_module(name), optionflags=doctest.NORMALIZE_WHITESPACE
    )
    assert not failed
