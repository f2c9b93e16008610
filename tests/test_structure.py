"""Rules on the source that import-linter's layers do not cover."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

import grimp

from tests.conftest import ROOT


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("qanom", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # It raises with the files of a circle.
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_no_two_classes_share_a_name():
    files = (ast.parse(path.read_text("utf-8")) for path in (ROOT / "qanom").rglob("*.py"))
    names = Counter(n.name for file in files for n in file.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
