"""No route of any detector gives p-values after a drift without the check."""

import pickle
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from qanom import QuantumKernel
from qanom.backends.noisy import NoisyBackend
from qanom.core.plugins import registered
from qanom.detectors import Detector
from qanom.errors import DriftError
from qanom.protocols import InversionTest, ProjectedKernel, RandomizedMeasurements
from tests.noise.test_drift_routes import Cut, Device

N_TRAIN, N_NEW = 60, 30
QUANTUM = {name: kind for name, kind in registered(Detector).items() if not kind.classical}
PROTOCOLS = {
    "projected": ProjectedKernel(2000, bases="YZ"),
    "inversion": InversionTest(4000),
    "randomized": RandomizedMeasurements(9, 2000),
}


def interrupted(detector, train, rows):
    detector.kernel_.backend.after(0, detector.kernel_.backend.cut)
    with suppress(Cut):
        detector.p_values(rows)
    detector.kernel_.backend.at = None
    detector.p_values(rows)


def after(first):
    """`first` measures the rows, and may itself be refused."""

    def route(detector, train, rows):
        with suppress(DriftError):
            first(detector, rows)
        detector.p_values(rows)

    return route


def ignoring_drift(detector, rows):
    detector.kernel_.drift = "ignore"
    detector.predict(rows)
    detector.kernel_.drift = "refuse"


def method(name):
    return lambda detector, train, rows: getattr(detector, name)(rows)


METHODS = ("p_values", "predict", "decision_function", "score_samples", "resample_scores")
ROUTES = {name: method(name) for name in METHODS} | {
    "after score": after(lambda detector, rows: detector.score(rows[:4])),
    "after the kernel": after(lambda detector, rows: detector.kernel_(detector.angles(rows))),
    "after ignoring drift": after(ignoring_drift),
    "pickled": lambda detector, train, rows: pickle.loads(pickle.dumps(detector)).p_values(rows),
    "fitted again": lambda detector, train, rows: clone(detector).fit(train).p_values(rows),
    "resumed": lambda detector, train, rows: clone(detector).fit(train, new=rows).p_values(rows),
    "interrupted": interrupted,
}


@pytest.mark.parametrize("name", QUANTUM)
@settings(max_examples=2)
@given(data=st.data())
def test_after_a_drift_every_route_refuses_or_has_judged_the_references(
    name, data, tmp_path_factory
):
    kind, rng = QUANTUM[name], np.random.default_rng(data.draw(st.integers(0, 2**16)))
    other = "randomized" if name == "linear" else "projected"
    protocol = data.draw(st.sampled_from(sorted({kind.default_protocol, other})))
    device, store = Device(), tmp_path_factory.mktemp("run")
    kernel = QuantumKernel(None, PROTOCOLS[protocol], device, store, keep="counts")
    train = rng.normal(size=(N_TRAIN, 2))
    few = {"n_components": 3} if name == "bagging" else {}
    detector = kind(kernel, **few).fit(train)
    device.now = NoisyBackend(drift_tilt=data.draw(st.floats(0.3, 0.6)))

    def drifts_found():
        checks = detector.kernel_.lab.store.records("drift")
        return sum(check.description["verdict"] != "steady" for check in checks)

    for route in data.draw(st.permutations(list(ROUTES))):
        before = drifts_found()
        with suppress(DriftError):
            ROUTES[route](detector, train, rng.normal(size=(N_NEW, 2)))
        assert drifts_found() > before, route
