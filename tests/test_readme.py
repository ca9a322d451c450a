"""The README's Python runs, and CI calls its test command."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def snippets(language):
    pattern = rf"code-block:: {language}\n((?:\n|   .*\n)+)"
    text = (ROOT / "README.rst").read_text(encoding="utf-8")
    return [textwrap.dedent(block).strip() for block in re.findall(pattern, text)]


def test_the_python_snippets(tmp_path, monkeypatch):
    monkeypatch.setenv("SKLEARN_MLEM_CACHE", str(tmp_path))
    names = {}
    for snippet in snippets("python"):
        exec(snippet, names)
    ranking = names["summary"]["importance"].nlargest(2)
    assert ranking.index.tolist() == ["clause_type", "tense"]
    scores = names["search"].cv_results_["mean_test_score"]
    assert scores == pytest.approx([0.85, 0.68, 0.86], abs=0.03)


def test_ci_calls_the_test_command():
    _, command = snippets("bash")
    assert command in (ROOT / ".ci" / "run").read_text(encoding="utf-8")
