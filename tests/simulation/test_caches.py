"""What is kept between processes is verified, and made again if it is damaged."""

import importlib.util
import sys
from pathlib import Path

import cirq
import numpy as np
import pytest
import sympy

import qanom
from qanom import IQPFeatureMap
from qanom.devices.simulation import lowering, stock
from qanom.devices.simulation.stock import remembered

SOURCE = """
from qanom.core.native import compiled

@compiled
def scaled(x):
    return x * 1234.5
"""


def damages(data, number):
    """Cut short, emptied, with that number changed, and with one bit changed here and there."""
    yield from (data[: len(data) // 2], b"", data.replace(number, number[::-1]))
    for place in range(0, len(data), len(data) // 5 + 1):
        yield data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]


def files(folder, pattern):
    found = [path for path in folder.rglob(pattern) if path.is_file()]
    assert found
    return found


def test_damaged_gates_are_lowered_again(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    template, made = IQPFeatureMap().preparation(2), []

    def gates():
        return remembered(template, "gates", lambda: made.append(None) or [0.7071])

    gates()
    for path in files(tmp_path, "*"):
        for damaged in damages(path.read_bytes(), b"7071"):
            path.write_bytes(damaged)
            assert gates() == [0.7071]
            count = len(made)
            assert gates() == [0.7071] and len(made) == count
    assert len(made) > 3 and "Traceback" not in caplog.text


def test_a_cache_that_cannot_be_made_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "file")
    assert remembered(IQPFeatureMap().preparation(2), "gates", lambda: [1]) == [1]


def test_damaged_machine_code_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    (source := tmp_path / "kernel.py").write_text(SOURCE)

    def is_loaded():
        spec = importlib.util.spec_from_file_location("cached_kernel", source)
        monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        assert module.scaled(2.0) == 2469
        return bool(module.scaled._dispatcher.stats.cache_hits)

    assert not is_loaded() and is_loaded()
    for path in files(tmp_path, "*.nb?"):
        for damaged in damages(whole := path.read_bytes(), np.float64(1234.5).tobytes()):
            path.write_bytes(damaged)
            assert not is_loaded() or damaged == whole or path.suffix == ".nbi"
            assert is_loaded()


@pytest.mark.parametrize("gate", [cirq.X, cirq.ZZ, cirq.ISWAP, cirq.Y.controlled(), cirq.CCZ])
def test_cirqs_powers_take_the_fast_path_only_if_their_eigenspaces_are_right(gate, monkeypatch):
    symbol = sympy.Symbol("x0")
    operation = (gate ** (2 * symbol + 0.1))(*cirq.LineQubit.range(gate.num_qubits()))
    assert lowering._rotation(operation, symbol).slot == "x"
    turns, parts = lowering._eigenspaces(operation.gate, symbol)
    monkeypatch.setattr(lowering, "_eigenspaces", lambda *_: (turns / 2, parts))
    assert lowering._rotation(operation, symbol) is None


def test_the_cache_follows_every_file_that_makes_a_template():
    package = Path(qanom.__file__).parent
    assert all(any(package.glob(pattern)) for pattern in stock._SOURCES)
