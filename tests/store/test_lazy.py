import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st

from qanom import QanomError, QuantumKernel, open_run
from qanom.protocols import InversionTest, RandomizedMeasurements

ROWS = np.random.default_rng(0).normal(size=(7, 2))


@pytest.fixture(scope="module")
def patched_and_whole(tmp_path_factory):
    """The same shots in many segments, and in one."""
    folder = tmp_path_factory.mktemp("lazy")
    QuantumKernel(protocol=RandomizedMeasurements(3, 4), store=folder / "a", batch_size=5)(ROWS[:4])
    for name in "ab":
        QuantumKernel(protocol=RandomizedMeasurements(5, 9), store=folder / name)(ROWS)
    (segment,) = (folder / "b" / "segments").iterdir()
    return folder / "a", xarray.load_dataset(segment)


def indices(size):
    return (
        st.integers(0, size - 1) | st.slices(size) | st.lists(st.integers(0, size - 1), min_size=1)
    )


@given(indices(7), indices(5), indices(9))
def test_any_selection_reads_as_from_one_segment(patched_and_whole, item, setting, shot):
    folder, whole = patched_and_whole
    selection = {"item": item, "setting": setting, "shot": shot}
    expected = (whole["packed"][..., 0] // 64).isel(selection)
    if expected.size:
        assert np.array_equal(open_run(folder).shots["outcomes"].isel(selection), expected)


def test_counts_name_the_rows_of_each_pair(tmp_path):
    kernel = QuantumKernel(protocol=InversionTest(100), store=tmp_path, keep="counts")(ROWS)
    shots = open_run(tmp_path).shots
    left, right = (
        abs(shots[side].values[:, None] - ROWS).sum(axis=2).argmin(axis=1)
        for side in ("angles", "right_angles")
    )
    assert np.array_equal(shots["tally"].values.ravel() / 100, kernel[left, right])


def test_several_experiments_are_never_mixed(tmp_path):
    for seed in (0, 1):
        QuantumKernel(protocol=InversionTest(5), store=tmp_path, random_state=seed)(ROWS)
    run = open_run(tmp_path)
    with pytest.raises(QanomError, match="shots_of"):
        run.shots  # noqa: B018
    assert run.shots_of(run.experiments[0]["key"])["outcomes"].shape == (21, 1, 5)
