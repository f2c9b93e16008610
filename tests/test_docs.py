"""Runs the examples of the manual, page by page. A fence marked `no-run` is left out."""

import re
import shlex
import shutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import pytest
from click.testing import CliRunner

from qanom.cli import main
from qanom.cli.options import ALL
from tests.conftest import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("*/README.md"), *ROOT.glob("docs/*.md")])
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run_shell(block):
    """qanom's own lines run in this process, which spares each the imports."""
    lines = block.replace("\\\n", " ").splitlines()
    for is_ours, group in groupby(lines, lambda line: line.startswith("qanom ")):
        if not is_ours:
            subprocess.run(["bash", "-e"], input="\n".join(group), text=True, check=True)
            continue
        for line in group:
            words = shlex.split(line, comments=True)[1:]
            words = [str(next(Path().glob(word))) if "*" in word else word for word in words]
            result = CliRunner().invoke(main, words, catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.stderr}"


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    for folder in ("data", "protocols"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    namespace = {"__name__": "example"}
    for language, block in examples(page):
        if language == "sh":
            run_shell(block)
        else:
            exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\(([^)#:]*)(#([^)]+))?\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_reference_names_every_setting():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in ALL if f"`{name}`" not in text] == []
