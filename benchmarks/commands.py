"""Time the commands, each in a new process, beside the imports that they need.

A study finds the activations of BERT and of its untrained control in the cache, which
this fills first. That takes minutes for the relative clauses.
"""

import argparse
import resource
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np


def run(*arguments: str) -> np.ndarray:
    """The seconds of one run of Python, by the clock and by the processor."""

    def clocks() -> np.ndarray:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), used.ru_utime + used.ru_stime])

    before = clocks()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return clocks() - before


def show(name: str, seconds: np.ndarray, floor: np.ndarray) -> None:
    clock, processor = seconds
    ratio = f"{clock / floor[0]:.2f} × the imports"
    print(f"{name:30}{clock:8.2f} s, processor {processor:8.2f} s, {ratio}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["short_sentences"])
    args, command = parser.parse_args(), ("-m", "sklearn_mlem")
    floor = run("-c", "import matplotlib.figure, pandas, sklearn.linear_model")
    show("--help", run(*command, "--help"), floor)
    with TemporaryDirectory() as out:
        for name in args.datasets:
            given = "--dataset", name, "--out", out
            for weights in [], ["--untrained"]:
                run(*command, "profile", "--layers", "12", *given, *weights)
            show(f"study, {name}", run(*command, "study", *given), floor)
            show(
                "  with --n-jobs 1", run(*command, "study", *given, "--n-jobs=1"), floor
            )


if __name__ == "__main__":
    main()
