"""The package imports its names lazily, so that the command starts at once."""

import re
import shlex
import subprocess
import sys
import time
from inspect import signature
from pathlib import Path

import pytest

import sklearn_mlem
from sklearn_mlem._engine.significance import TESTS
from sklearn_mlem._pairs.targets import TARGETS
from sklearn_mlem.cli import _options, _parse
from sklearn_mlem.cli._console import waiting
from sklearn_mlem.datasets import read_stimuli


@pytest.mark.parametrize(("line", "status"), [("--help", 0), ("study --layrs 1", 2)])
def test_the_parser_imports_no_numerical_library(line, status):
    command = [sys.executable, "-X", "importtime", "-m", "sklearn_mlem", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert imported & {"argparse", "numpy", "tqdm"} == {"argparse"}


def test_ctrl_c_while_the_libraries_load():
    script = """
import signal, sys
from sklearn_mlem.cli import main

def press(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(press)
sys.exit(main(["study"]))
"""
    folder = Path(sklearn_mlem.__file__).parents[1]
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert (done.returncode, done.stderr) == (130, "sklearn-mlem: interrupted\n")


def test_the_parser_has_the_librarys_choices():
    assert _options.TARGETS == TARGETS
    assert set(_options.TESTS) == set(TESTS) - {"jackknife"}
    assert sklearn_mlem.HFImageExtractor().model == _options.IMAGE_MODEL
    assert sklearn_mlem.HFAudioExtractor().model == _options.AUDIO_MODEL
    default = signature(read_stimuli).parameters["missing_values"].default
    assert default == _options.MISSING_VALUES


def test_options_that_take_several_values_accumulate():
    line = "profile a.csv --span-columns a --span-columns b --missing-values ?"
    args = _parse(f"{line} --missing-values none --layers 1,2 --layers 5".split())
    assert args.span_columns == ["a", "b"]
    assert args.missing_values == ["?", "none"]
    assert args.layers == ["1", "2", "5"]
    assert _parse(["profile", "--missing-values"]).missing_values == []
    assert _parse(["profile"]).missing_values == list(_options.MISSING_VALUES)


def test_a_long_step_shows_a_clock_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with waiting("Reading"):
        for _ in range(300):
            time.sleep(0.1)
            if shown := capsys.readouterr().err:
                break
    assert "Reading [00:" in shown


def test_every_name_is_there():
    namespace = {}
    exec("from sklearn_mlem import *", namespace)
    for name in sklearn_mlem.__all__:
        assert namespace[name].__name__.split(".")[-1] == name
        assert name in dir(sklearn_mlem)
    assert not hasattr(sklearn_mlem, "MLEMClassifier")


def test_a_module_needs_no_import_of_its_own(monkeypatch):
    module = sys.modules["sklearn_mlem.datasets"]
    monkeypatch.delitem(vars(sklearn_mlem), "datasets")
    assert "datasets" in dir(sklearn_mlem)
    assert sklearn_mlem.datasets is module


def test_the_manual_has_every_option_and_its_commands_parse(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # so that no option is wrapped
    page = (Path(__file__).parents[2] / "doc" / "commands.rst").read_text("utf-8")
    lines = re.findall(r"\$ sklearn-mlem (.*)", page.replace("\\\n", ""))
    commands = {_parse(shlex.split(line, comments=True)).command for line in lines}
    assert len(commands) == 6
    for command in commands:
        with pytest.raises(SystemExit):
            _parse([command, "--help"])
    options, named = (
        set(re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z]", text))
        for text in (capsys.readouterr().out, page)
    )
    assert options == named
