"""Time how long the command takes to answer, beside release 0.1.0.

Each time is the best of several runs of a new process, by the clock and by the
processor.
"""

import argparse
import resource
import time
from collections.abc import Iterable
from pathlib import Path

from release import python, versions

CASES = {
    "--help": (["--help"], 0),
    "a mistyped flag": (["profile", "--layrs", "4"], 2),
}


def clocks() -> tuple[float, float]:
    """The time, and the processor time of the finished child processes."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), used.ru_utime + used.ru_stime


def measure(folder: Path, arguments: list[str], status: int = 0) -> list[float]:
    """The seconds of one run, by the clock and by the processor."""
    before = clocks()
    python(folder, "-m", "sklearn_mlem", *arguments, status=status)
    return [end - start for start, end in zip(before, clocks(), strict=True)]


def print_header() -> None:
    print(f"{'':31}{'released':>10}{'today':>10}{'ratio':>8}")


def print_times(name: str, released: Iterable[float], today: Iterable[float]) -> None:
    for kind, old, new in zip(("clock", "processor"), released, today, strict=True):
        print(f"{name:20}{kind:11}{old:8.2f} s{new:8.2f} s{old / new:8.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with versions() as folders:
        print_header()
        for name, case in CASES.items():
            best = []
            for folder in folders.values():
                # The first run also compiles the source.
                _, *runs = (measure(folder, *case) for _ in range(1 + args.repeats))
                best.append(map(min, zip(*runs, strict=True)))
            print_times(name, *best)


if __name__ == "__main__":
    main()
