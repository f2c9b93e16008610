"""Stand-ins for a paid service, and small kernels to run on them."""

import zlib

import cirq
import numpy as np

from qanom import IQPFeatureMap, QuantumKernel
from qanom.protocols import InversionTest
from qanom.store import FolderStore


class Service(cirq.Sampler):
    """A fast remote sampler. Its shots follow from a circuit's parameters, not from its gates.

    `fail_at` is the call that raises, `returns` the shots it gives whatever is asked, and `bill`
    a file to which every process adds the shots it was sent.
    """

    def __init__(self, most=100, fail_at=None, error=RuntimeError, returns=None, bill=None):
        self.most, self.fail_at, self.error = most, fail_at, error
        self.returns, self.bill = returns, bill
        self.calls, self.circuits, self.shots = 0, [], 0

    def bits(self, values, repetitions, width):
        rng = np.random.default_rng(zlib.crc32(values.tobytes()))
        return rng.random((repetitions, width)) < 0.1 + 0.3 * np.sin(values.sum()) ** 2

    def run_sweep(self, program, params, repetitions=1):
        self.calls += 1
        if len(params) > self.most:
            raise RuntimeError("too many circuits")
        if self.calls == self.fail_at:
            raise self.error()
        rows = [np.array([value for _, value in row]) for row in params.param_tuples()]
        self.circuits += [tuple(row.tolist()) for row in rows]
        self.shots += len(rows) * repetitions
        if self.bill:
            with self.bill.open("a") as file:
                file.write(f"{len(rows) * repetitions}\n")
        width, shots = len(program[-1].operations[0].qubits), self.returns or repetitions
        return [cirq.ResultDict(measurements={"m": self.bits(row, shots, width)}) for row in rows]


def rows(count, seed=0, width=2):
    return np.random.default_rng(seed).normal(0, 0.6, (count, width))


def kernel(store=None, backend="statevector", protocol=None, **options):
    """Five rows take 10 circuits of it on a simulator, and 15 on a `Service`, with the diagonal."""
    if isinstance(backend, Service):
        options = {"max_shots": 10**9, "mitigation": "none"} | options
    feature_map = options.pop("feature_map", IQPFeatureMap(layers=1))
    return QuantumKernel(feature_map, protocol or InversionTest(100), backend, store, **options)


def files(run, shelf="segments", prefix=""):
    return [run / name for name in FolderStore(run).names(shelf, prefix)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
