"""A scratch folder with small inputs, and a way to run the command in it."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from sklearn_mlem.cli import main
from sklearn_mlem.datasets import make_short_sentences


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        """The printed lines, without the spaces that align them."""
        return [" ".join(line.split()) for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKLEARN_MLEM_CACHE", str(tmp_path / "cache"))
    # What a test patches does not reach other processes.
    monkeypatch.setattr("sklearn_mlem.cli._report._CORES", 1)
    yield
    plt.close("all")


@pytest.fixture
def run(capsys):
    def run(line, *more):
        try:
            status = main([*line.split(), *map(str, more)])
        except SystemExit as exit:
            status = exit.code
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def figures(monkeypatch):
    """The figures that were saved. Rendering is slow, so the kth is k pixels wide."""
    saved = []

    def savefig(figure, file, *, format, **options):
        if format == "png":
            saved.append(figure)
        plt.imsave(file, np.zeros((1, len(saved))), format="png")

    monkeypatch.setattr(Figure, "savefig", savefig)
    return saved


@pytest.fixture
def features():
    """The table in stimuli.csv."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "number": rng.choice(["sg", "pl"], 60),
            "person": rng.integers(1, 4, 60),
            "tense": rng.choice(["past", "present"], 60),
        }
    )
    table.to_csv("stimuli.csv", index=False)
    return table


@pytest.fixture
def responses(features):
    """The array in y.npy. Number is in all three layers, and tense in the last."""
    y = np.random.default_rng(1).normal(size=(60, 3, 12))
    y[features["number"] == "sg", :, :4] += 4
    y[features["tense"] == "past", 2, 4:8] += 3
    np.save("y.npy", y)
    return y


@pytest.fixture
def sentences():
    """The table in sentences.csv: 52 of the built-in sentences."""
    data = make_short_sentences()
    table = data.features[["clause_type", "tense"]].assign(sentence=data.sentences)
    table = table[::10].reset_index(drop=True)
    table.to_csv("sentences.csv", index=False)
    return table


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """The folders of two small encoders with random weights."""
    from language_models import save, tiny

    return [str(save(tiny(seed=k), tmp_path_factory.mktemp("model"))) for k in (0, 1)]
