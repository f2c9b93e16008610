"""`--vendor NAME` runs the tests whose id holds that name, and lets none of them skip."""

import re
from pathlib import Path

import pytest

VENDORS = [
    path.stem.removeprefix("constraints-")
    for path in sorted(Path(__file__).parent.parent.glob("constraints-*.txt"))
]


def pytest_addoption(parser):
    parser.addoption("--vendor", choices=VENDORS, help="Run this vendor's tests. A skip fails.")


def pytest_collection_modifyitems(config, items):
    if vendor := config.getoption("vendor"):
        items[:] = [item for item in items if vendor in item.nodeid.lower()]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return judged((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return judged((yield), collector.config)


def judged(report, config):
    """Also fails a test that needs a vendor and does not name it, since it would run nowhere."""
    if report.skipped and not hasattr(report, "wasxfail"):
        name, reason = report.nodeid.lower(), report.longrepr[-1]
        lacking = re.search(rf"could not import '({'|'.join(VENDORS)})\b", reason)
        if (vendor := config.getoption("vendor")) and vendor in name:
            report.outcome, report.longrepr = "failed", f"It must run here. {reason}"
        elif lacking and lacking[1] not in name:
            report.outcome, report.longrepr = "failed", f"Put {lacking[1]} in its id. {reason}"
    return report
