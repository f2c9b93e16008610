"""A file that the user has changed in any way is the user's."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import platformdirs
import pytest

from qanom.errors import QanomError
from qanom.store.overwriting import ANALYSIS, RECORD
from tests.cli.conftest import plant_table
from tests.cli.test_jobs import QUEUE, sent
from tests.cli.test_run import scores
from tests.store.test_frozen_runs import assert_scores, thaw

SMALL = "--qubits 2 --components 2 --shots 40"
STUDY = '[data]\ntable = "plant.csv"\nlabel = "bad"\n[[grid]]\ndetector = "rbf"\nnu = [0.1]\n'

CHANGES = {
    "column inserted": lambda text: text.replace(",", ",note,", 1),
    "cell edited": lambda text: text.replace(",0,", ",1,", 1),
    "rows sorted": lambda text: "\n".join([text.split("\n")[0], *sorted(text.split("\n")[1:])]),
    "saved by a spreadsheet": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
}


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test is a user of its own, whose cache knows no other test's files."""
    folder, usual = tmp_path_factory.mktemp("cache"), platformdirs.user_cache_path("qanom")
    for entry in usual.glob("*/"):
        (folder / entry.name).symlink_to(entry)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: folder)
    return folder / "written"


def change(path):
    with Path(path).open("ab") as file:
        file.write(b" ")
    return Path(path).read_bytes()


def as_an_earlier_release_left_it(cache):
    for record in (cache, *Path().rglob(RECORD)):
        record.unlink(missing_ok=True)


@pytest.mark.parametrize("edit", CHANGES.values(), ids=CHANGES)
def test_changed_scores_stop_a_command_before_any_circuit(qanom, finished, contents, edit):
    finished(SMALL)
    plant_table().assign(flow=0.5).to_csv("later.csv", index=False)
    qanom("score run plant.csv -o new.csv")
    qanom("analyze run -o out --no-report")
    for name in ("run/scores.csv", "new.csv", "out/scores.csv"):
        Path(name).write_bytes(edit(Path(name).read_text()).encode())
    before = contents(".")
    for line, name in (
        ("run -o run --shots 80", "run/scores.csv"),
        ("analyze run", "run/scores.csv"),
        ("analyze run -o out", "out/scores.csv"),
        ("score run later.csv -o new.csv", "new.csv"),
    ):
        assert f"would overwrite {name}" in qanom.refuses(line)
    assert contents(".") == before
    Path("out/scores.csv").rename("out/mine.csv")
    qanom("analyze run -o out --no-report")
    assert scores("out").equals(scores(next(Path("run/analyses").iterdir())))


def test_a_changed_report_summary_or_copy_is_kept(qanom):
    qanom("run plant.csv --detector rbf -o run")
    for name in ("run/report.html", "run/summary.json"):
        mine = change(name)
        assert f"would overwrite {name}" in qanom.refuses("analyze run --no-report")
        assert Path(name).read_bytes() == mine
        Path(name).unlink()
    (copy,) = Path("run/analyses").glob("*/report.html")
    mine = change(copy)
    for _ in range(2):
        qanom("analyze run --no-report")
    assert copy.read_bytes() == mine and len(list(Path("run/analyses").iterdir())) == 2


@pytest.mark.parametrize("output", ["k.csv", "k.npz", "k.h5", "whole.h5 --what run"])
def test_a_changed_export_is_kept(qanom, finished, output):
    finished(SMALL)
    for _ in range(2):
        qanom(f"export run -o {output}")
    mine = change(name := output.split()[0])
    assert "would overwrite" in qanom.refuses(f"export run -o {output}")
    assert Path(name).read_bytes() == mine


def test_untouched_outputs_may_move(qanom, finished, cache):
    finished(SMALL)
    qanom("score run plant.csv -o out/new.csv")
    qanom("export run -o out/kernel.csv")
    Path("alone").mkdir()
    shutil.copy("out/new.csv", "alone/renamed.csv")
    qanom("score run plant.csv -o alone/renamed.csv --false-alarm-rate 0.5")

    cache.unlink()  # as on another machine
    shutil.move("out", "moved")
    shutil.copytree("run", "copy")
    shutil.rmtree("run")
    qanom("run -o copy --no-report --false-alarm-rate 0.5")
    qanom("score copy plant.csv -o moved/new.csv")
    qanom("export copy -o moved/kernel.csv --shots 20")
    assert Path("moved/new.csv").read_bytes() == Path("alone/renamed.csv").read_bytes()


def test_a_change_while_the_command_runs_is_kept(tmp_path):
    path = tmp_path / "scores.csv"
    ANALYSIS.write(path, b"ours")
    with pytest.raises(QanomError, match="would overwrite"), ANALYSIS.writing(path) as temporary:
        temporary.write_bytes(b"newer")
        mine = change(path)
    assert path.read_bytes() == mine


@pytest.mark.parametrize("changed", [[], ["top"], ["copy"], ["top", "copy"]])
def test_an_earlier_releases_outputs(qanom, contents, changed):
    thaw("unlabelled")
    (copy,) = Path("unlabelled/analyses").glob("*/scores.csv")
    files = {"top": Path("unlabelled/scores.csv"), "copy": copy}
    mine = [change(files[name]) for name in changed]
    if changed == ["top"]:
        assert "would overwrite" in qanom.refuses("analyze unlabelled")
    else:
        for _ in range(2):
            assert qanom("run -o unlabelled --no-report")["new_circuits"] == 0
        assert_scores("unlabelled/scores.csv", "unlabelled")
    assert set(mine) <= set(contents("unlabelled", "scores.csv").values())


def test_an_earlier_releases_folder_of_results_is_kept_beside_the_new(qanom, finished, cache):
    finished(SMALL)
    qanom("analyze run -o out --no-report")
    mine = change("out/scores.csv")
    as_an_earlier_release_left_it(cache)
    for _ in range(2):
        qanom("analyze run -o out --no-report")
    assert Path("out/earlier/scores.csv").read_bytes() == mine
    assert len(list(Path("out/earlier").iterdir())) == 2 and scores("out").equals(scores())


def test_the_outputs_of_imported_shots(qanom):
    rng = np.random.default_rng(0)
    np.savez("shots.npz", bits=rng.integers(2, size=(30, 40, 2)), bases=np.zeros((30, 40, 2), int))
    qanom("import shots.npz -o run")
    for line, name in (
        ("analyze run --train-rows 0:20 --no-report", "run/scores.csv"),
        ("score run shots.npz -o new.csv", "new.csv"),
    ):
        qanom(line)
        qanom(line)
        mine = change(name)
        assert "would overwrite" in qanom.refuses(line)
        assert Path(name).read_bytes() == mine


def test_a_studys_changed_files_stop_it_before_any_cell(qanom, contents, cache):
    Path("study.toml").write_text(STUDY)
    qanom("study study.toml -o out")
    Path("study.toml").write_text(STUDY.replace("[0.1]", "[0.1, 0.3]"))
    written = [*Path("out").glob("[!.]*.*"), *Path("out").rglob("*/scores.csv")]
    assert len(written) == 15
    for path in written:
        original = path.read_bytes()
        change(path)
        before = contents("out")
        assert str(path) in qanom.refuses("study study.toml -o out")
        assert contents("out") == before
        path.write_bytes(original)

    written[-1].unlink()
    mine = change("out/table.tex")
    as_an_earlier_release_left_it(cache)
    assert qanom("study study.toml -o out")["cells"] == 2
    assert Path("out/earlier/table.tex").read_bytes() == mine and written[-1].exists()


def test_older_scores_do_not_stand_while_jobs_are_pending(qanom):
    Path("cloud").mkdir()
    Path("cloud/open").touch()
    qanom(f"run plant.csv --label bad --no-report -o run {SMALL} {QUEUE}")
    qanom(f"score run plant.csv -o new.csv {QUEUE}")
    Path("cloud/open").unlink()
    plant_table()[:3].assign(flow=0.1).to_csv("later.csv", index=False)
    line = f"score run later.csv {QUEUE} --no-wait -o"

    shutil.copy("new.csv", "mine.csv")
    mine, before = change("mine.csv"), sent()
    assert "would overwrite" in qanom.refuses(f"{line} mine.csv")
    assert (Path("mine.csv").read_bytes(), sent()) == (mine, before)
    assert qanom(f"{line} new.csv")["pending_jobs"] and not Path("new.csv").exists()

    first = Path("run/scores.csv").read_bytes()
    assert qanom(f"run -o run --shots 80 {QUEUE} --no-wait")["pending_jobs"]
    assert not Path("run/scores.csv").exists() and not Path("run/summary.json").exists()
    assert [path.read_bytes() for path in Path("run/analyses").glob("*/scores.csv")] == [first]
    Path("cloud/open").touch()
    assert qanom(f"{line} new.csv")["rows"] == len(pd.read_csv("new.csv")) == 3
