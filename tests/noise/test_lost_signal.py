"""No mitigation divides by a signal that is not above its own noise."""

import pytest
from click.testing import CliRunner

from benchmarks.error_bars import Textbook
from qanom import QuantumKernel
from qanom.backends.noisy import NoisyBackend
from qanom.cli import main
from qanom.errors import LostSignalError
from qanom.protocols import InversionTest, ProjectedKernel, RandomizedMeasurements, SwapTest
from tests.simulation.reference import fidelity, iqp_states, rows

X = rows(8, 2)
BROKEN = NoisyBackend(depolarizing=0.5)


@pytest.mark.parametrize(
    "protocol",
    [
        InversionTest(),
        SwapTest(),
        SwapTest(destructive=True),
        RandomizedMeasurements(9, 100),
        RandomizedMeasurements(9, 100, estimator="shadow"),
    ],
    ids=repr,
)
def test_a_lost_signal_is_named_and_its_shots_can_be_read_as_they_are(protocol):
    kernel = QuantumKernel(protocol=protocol, backend=BROKEN)
    with pytest.raises(LostSignalError, match="signal is lost"):
        kernel(X)
    paid = kernel.usage.new
    assert abs(kernel.set_params(mitigation="none")(X)).max() < 0.5 and kernel.usage.new == paid


@pytest.mark.parametrize("protocol", [InversionTest(), ProjectedKernel(bases="Z")], ids=repr)
def test_a_lane_without_signal_is_named(protocol):
    # The last of four lanes loses two and a half times what the first does, which is all.
    kernel = QuantumKernel(protocol=protocol, backend=Textbook(4, 0.4), twirls=0)
    with pytest.raises(LostSignalError, match="lane"):
        kernel(rows(20, 2))


def test_enough_shots_recover_a_signal_of_half_a_percent():
    kernel = QuantumKernel(protocol=InversionTest(4 * 10**6), backend=Textbook(1, 0.995), twirls=0)
    found = kernel.set_params(keep="counts").estimate(X[:3])
    assert (abs(found.value - fidelity(iqp_states(X[:3]))) <= 4 * found.stderr + 1e-12).all()
    assert found.stderr.max() < 0.15


def test_the_command_names_it_in_one_line(tmp_path):
    words = "run --backend noisy --depolarizing 0.5 --protocol inversion --detector ocsvm "
    words += "--qubits 2 --train-size 10 --test-size 4 -o"
    done = CliRunner().invoke(main, [*words.split(), str(tmp_path / "run")])
    assert done.exit_code == 1
    assert done.output.splitlines()[-1].startswith("Error: The signal is lost")
