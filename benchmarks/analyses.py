"""Time the analyses of a study beside release 0.1.0, and compare their results.

Times are CPU times. The responses to the built-in sentences are those of BERT, which is
downloaded if need be. "Change" is the largest difference between the two tables.
"""

import argparse
import pickle
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from release import python, versions

from sklearn_mlem import HFActivationExtractor, analysis, datasets

STUDY = (
    "decoding_profile",
    "rsa_profile",
    "rsa_scores",
    "unit_profile",
    "top_units_curve",
    "hierarchy_profile",
    "mds_embedding",
    "cluster_units",
    "rotation_control",
)
SENTENCES = {
    "short": datasets.make_short_sentences,
    "relative": datasets.make_relative_clauses,
}
# An analysis, its units and its stimuli. The release is spared the largest size.
GROWTH = [
    ("top_units_curve", 8000, (500, 2000, 8000)),
    ("top_units_curve", 1000, (2000, 8000, 32_000)),
    ("hierarchy_profile", 100, (500, 2000, 8000)),
]

# A title, an analysis, its arguments, its options, and whether the release runs it too.
Case = tuple[str, str, tuple, dict, bool]


def study_cases(sentences: str, layers: list[int]) -> Iterator[Case]:
    data = SENTENCES[sentences]()
    y = HFActivationExtractor(cache=True).transform_layers(data.sentences, layers)
    given = {
        "mds_embedding": (y,),
        "cluster_units": (analysis.unit_profile(data.features, y, random_state=0),),
    }
    for name in STUDY:
        arguments = given.get(name, (data.features, y))
        yield f"{sentences}, layers {layers}", name, arguments, {}, True


def growth_cases() -> Iterator[Case]:
    for name, n_units, sizes in GROWTH:
        for n in sizes:
            data = datasets.make_mlem(n, 5, n_units, random_state=0)
            options = {"max_stimuli": n} if name == "hierarchy_profile" else {}
            arguments = data.features, data.responses
            title = f"{n} stimuli, {n_units} units"
            yield title, name, arguments, options, n < sizes[-1]


def work(path: Path) -> None:
    """Run the case in this file with the package at hand, and write the outcome."""
    name, arguments, options = pickle.loads(path.read_bytes())
    warnings.simplefilter("ignore", UserWarning)
    start, outcome = time.process_time(), (np.nan, None)
    if hasattr(analysis, name):
        table = getattr(analysis, name)(*arguments, random_state=0, **options)
        outcome = time.process_time() - start, table
    path.with_suffix(".out").write_bytes(pickle.dumps(outcome))


def run(folder: Path, path: Path) -> tuple[float, pd.DataFrame | None]:
    python(folder, __file__, "--work", path)
    return pickle.loads(path.with_suffix(".out").read_bytes())


def change(old: pd.DataFrame | None, new: pd.DataFrame) -> float:
    if old is None:
        return np.nan
    numbers = old.select_dtypes("number").columns
    pd.testing.assert_frame_equal(old.isna(), new[old.columns].isna())
    pd.testing.assert_frame_equal(*(t.drop(columns=numbers) for t in (old, new)))
    return (old[numbers] - new[numbers]).abs().max(axis=None)


def main() -> None:
    parts = (*SENTENCES, "growth")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--layers", nargs="+", type=int, default=[4, 8])
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        return work(args.work)
    print(f"{'':50}{'released':>10}{'today':>10}{'ratio':>8}{'change':>10}")
    with versions() as folders, TemporaryDirectory() as scratch:
        path = Path(scratch, "case.pkl")
        for part in args.parts:
            is_study = part in SENTENCES
            cases = study_cases(part, args.layers) if is_study else growth_cases()
            for title, name, arguments, options, both in cases:
                path.write_bytes(pickle.dumps((name, arguments, options)))
                old, before = run(folders["released"], path) if both else (np.nan, None)
                new, after = run(folders["today"], path)
                print(
                    f"{title:30}{name:20}{old:8.2f} s{new:8.2f} s{old / new:8.1f}"
                    f"{change(before, after):10.0e}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
