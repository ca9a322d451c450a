"""Time ``sklearn-mlem study`` on built-in sentences, beside release 0.1.0.

Each version runs once, in a new process, and finds the activations of BERT and of its
untrained control in the cache. The relative clauses take minutes, and more to fill it.
"""

import argparse
import sys
from tempfile import TemporaryDirectory

from release import python, versions
from startup import measure, print_header, print_times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["short_sentences"])
    args = parser.parse_args()
    with versions() as folders, TemporaryDirectory() as out:
        print_header()
        for name in args.datasets:
            times = []
            for version, folder in folders.items():
                given = ["--dataset", name, "--out", f"{out}/{version}"]
                for weights in [], ["--untrained"]:  # These runs fill the cache.
                    fill = ["profile", "--layers", "12", *given, *weights]
                    python(folder, "-m", "sklearn_mlem", *fill)
                times.append(measure(folder, ["study", *given]))
                print(f"({version}: {times[-1][1]:.0f} s)", file=sys.stderr)
            print_times(name, *times)


if __name__ == "__main__":
    main()
