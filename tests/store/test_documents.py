import datetime
import json
import tempfile

import cirq
import h5py
import numpy as np
import pytest
import xarray
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from qanom import QuantumOneClassSVM
from qanom.protocols import RandomizedMeasurements
from qanom.store import Document, FolderStore
from tests.acquisition.lab import files, kernel, rows

KEYS = st.text() | st.sampled_from(["$date", "$$date", "$float", "$"])
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.dates(),
    st.times().map(lambda time: time.replace(fold=0)),
    st.datetimes(timezones=st.sampled_from([None, datetime.UTC])).map(lambda t: t.replace(fold=0)),
)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))
ARRAYS = arrays.arrays(
    st.sampled_from(["u1", "u2", "u4", "u8", "i8", "f4", "f8"]),
    arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4),
)


def stored(folder, document):
    name = FolderStore(folder).put("records", "note-1", document)
    return FolderStore(folder).get(name)


@given(st.dictionaries(KEYS, VALUES, max_size=4), st.lists(ARRAYS, max_size=3))
@example({"price": {"$date": "soon"}, "$float": 1}, [np.array(2.5), np.empty((0, 2))])
def test_a_document_comes_back_as_written(description, values):
    variables = {
        f"v{n}": (tuple(f"v{n}_{axis}" for axis in range(array.ndim)), array)
        for n, array in enumerate(values)
    }
    with tempfile.TemporaryDirectory() as folder:
        back = stored(folder, Document(description, variables))
    assert repr(back.description) == repr(description)
    assert back.variables.keys() == variables.keys()
    for name, (dimensions, array) in variables.items():
        assert back.variables[name][0] == dimensions
        np.testing.assert_array_equal(back[name], array, strict=True)


def test_a_large_circuit_and_any_metadata_come_back_as_written(tmp_path):
    circuit = cirq.testing.random_circuit(8, 250, 1, random_state=0)
    metadata = {"none": None, "on": True, "lab": {"rack": [1]}, "day": datetime.date(2024, 2, 29)}
    description = {"circuit_json": cirq.to_json(circuit), "metadata": metadata}
    assert len(description["circuit_json"]) > 100_000
    back = stored(tmp_path, Document(description)).description
    assert repr(back["metadata"]) == repr(metadata)
    assert cirq.read_json(json_text=back["circuit_json"]) == circuit


def test_a_description_is_strict_json_even_with_infinities(tmp_path):
    back = stored(tmp_path, Document({"odd": [np.inf, np.float32("nan")]}))
    np.testing.assert_array_equal(back.description["odd"], [np.inf, np.nan])
    with h5py.File(files(tmp_path, "records")[0]) as file:
        assert json.loads(file["description"][()]) == {
            "odd": [{"$float": "inf"}, {"$float": "nan"}]
        }


def test_an_object_is_refused_rather_than_pickled(tmp_path):
    with pytest.raises(TypeError):
        stored(tmp_path, Document({"callback": print}))
    assert not list(tmp_path.rglob("*.h5"))


def test_plain_xarray_opens_every_file_and_finds_only_numbers_and_json(tmp_path):
    kernel(tmp_path, "noisy", RandomizedMeasurements(3, 300))(rows(3))
    kernel(tmp_path, "noisy", RandomizedMeasurements(3, 300), keep="counts")(rows(3, seed=1))
    QuantumOneClassSVM(kernel(tmp_path, keep="counts"), false_alarm_rate=None).fit(rows(8))
    paths = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.name for path in paths if path.suffix != ".h5"} <= {"manifest.txt", ".lock"}
    seen = set()
    for path in filter(lambda path: path.suffix == ".h5", paths):
        with xarray.open_dataset(path) as dataset:
            assert isinstance(json.loads(dataset["description"].item()), dict)
            numbers = dataset.drop_vars("description").load().variables
        assert all(variable.dtype.kind in "uif" for variable in numbers.values())
        if "packed" in numbers:
            assert numbers["packed"].dtype == np.uint8
        seen |= set(numbers)
    assert {"packed", "histogram", "tally", "confusion", "unitary_real"} <= seen
