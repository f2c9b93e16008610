import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

TESTS = """
import pytest

def test_iqm_passes(): pass
def test_iqm_skips(): pytest.skip("no client")
def test_unnamed(): pytest.importorskip("braket.absent")
def test_braket_named(): pytest.importorskip("braket.absent")
"""


@pytest.mark.parametrize(
    ("flags", "failed", "summary"),
    [
        ([], "test_unnamed", "1 failed, 1 passed, 2 skipped"),
        (["--vendor", "iqm"], "test_iqm_skips", "1 failed, 1 passed in"),
    ],
    ids=["everywhere", "in its own"],
)
def test_no_vendors_test_skips_unseen(flags, failed, summary, tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.vendor_environments", *flags]
    variables = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert f"FAILED test_some.py::{failed}" in done.stdout and summary in done.stdout
