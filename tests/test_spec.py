import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qanom import QanomError, make_detector
from qanom.cli.options import ALL
from qanom.core.spec import SECTION_OF, Spec, read_options
from tests.conftest import ROOT

valid = st.fixed_dictionaries(
    {},
    optional={
        "label": st.text(st.characters(max_codepoint=0xD7FF, exclude_characters="\x7f")),
        "ignore": st.lists(st.sampled_from(["Time", "a b", "ü"])).map(tuple),
        "train_size": st.integers(1, 10**9) | st.floats(0.01, 0.99),
        "shots": st.integers(1, 10**8),
        "scale": st.just("auto") | st.floats(1e-9, 1e9),
        "seed": st.integers(0, 2**32 - 1),
        "nu": st.floats(1e-9, 1),
        "all_pairs": st.booleans(),
    },
)
anything = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists
)


@given(valid)
def test_a_spec_file_reads_as_written(tmp_path, options):
    lines = [f"{SECTION_OF[name]}.{name} = {json.dumps(value)}" for name, value in options.items()]
    (tmp_path / "spec.toml").write_text("\ufeff" + "\r\n".join(lines), encoding="utf-8", newline="")
    spec = Spec().updated(read_options(tmp_path / "spec.toml"))
    assert options.items() <= spec.options().items()
    assert Spec().updated(json.loads(json.dumps(spec.options()))) == spec


@given(st.sampled_from(sorted(SECTION_OF)), anything)
def test_any_value_is_taken_or_refused_by_name(name, value):
    try:
        spec = Spec().updated({name: value})
    except QanomError as error:
        assert str(error).startswith(f"{name} must")
    else:
        assert Spec().updated(spec.options()) == spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[acquisition]\nshot = 3", "Did you mean 'shots'"),
        ("[analysis]\nshots = 3", r"in \[acquisition\]"),
        ("shots = 3", "not a section"),
        ("[acquisition]\nshots = 1.5", "shots must"),
        ("[acquisition]\nshots = true", "shots must"),
        ("[acquisition]\nscale = nan", "scale must"),
        ("[analysis]\nnu = true", "nu must"),
        ("[acquisition", "not valid TOML"),
    ],
)
def test_a_wrong_spec_is_explained(tmp_path, text, message):
    (tmp_path / "spec.toml").write_text(text)
    with pytest.raises(QanomError, match=message):
        make_detector(tmp_path / "spec.toml")


def test_every_setting_has_a_flag():
    assert {*ALL, "table"} == set(SECTION_OF)


def test_options_override_a_spec_file():
    detector = make_detector(ROOT / "protocols" / "paper-randomized.toml", qubits=4)
    assert (detector.n_qubits, detector.kernel.protocol.settings) == (4, 30)
