import pytest

from qanom import QanomError
from qanom.states.regions import Regions


def test_regions():
    def listed(*arguments):
        return sorted(tuple(sorted(region)) for region in Regions.of(*arguments).listed)

    singles = [(qubit,) for qubit in range(4)]
    assert listed(4, 2, "neighbours") == sorted([*singles, (0, 1), (1, 2), (2, 3), (0, 3)])
    assert listed(4, 1) == singles and listed(1) == [(0,)]
    assert listed(4, 3, [(3, 1)]) == [(1,), (1, 3), (3,)]
    assert len(listed(8)) == 8 + 28 + 8 and len(listed(8, 3, "all")) == 8 + 28 + 56
    for bad in (
        (200, 4, "all"),
        (4, 0),
        (4, 2, "ring"),
        (4, 2, [(0, 4)]),
        (4, 2, [(1, 1)]),
        (4, 2, [1]),
    ):
        with pytest.raises(QanomError):
            Regions.of(*bad)
