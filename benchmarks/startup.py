"""Time what a user of the command waits for, beside release 0.1.0.

Each time is the best of several runs of a new process, by the clock and by the
processor. With --study, the study of the built-in short sentences is timed too, after a
first run that fills the activation cache.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from release import python, versions


def measure(folder: Path, arguments: list[str], status: int) -> tuple[float, float]:
    """The seconds of one run, by the clock and by the processor."""
    start, used = time.perf_counter(), sum(os.times()[2:4])
    python(folder, "-m", "sklearn_mlem", *arguments, status=status)
    return time.perf_counter() - start, sum(os.times()[2:4]) - used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", action="store_true", help="which takes minutes")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with versions() as folders, TemporaryDirectory() as out:
        cases = {
            "--help": (["--help"], 0),
            "a mistyped flag": (["profile", "--layrs", "4"], 2),
        }
        if args.study:
            cases["study, warm cache"] = (["study", "--out", out], 0)
        print(f"{'':20}{'':11}{'released':>10}{'today':>10}{'ratio':>8}")
        for name, case in cases.items():
            best = []
            for folder in folders.values():
                # The first run also compiles the source and fills the cache.
                _, *runs = (measure(folder, *case) for _ in range(1 + args.repeats))
                best.append(map(min, zip(*runs, strict=True)))
            for kind, old, new in zip(("clock", "processor"), *best, strict=True):
                print(f"{name:20}{kind:11}{old:8.2f} s{new:8.2f} s{old / new:8.1f}")


if __name__ == "__main__":
    main()
