"""Measure the bias, false positives and power of transfer and residual profiles.

Every run draws a new study, from a seed of its own.
"""

import argparse

import numpy as np
import pandas as pd

from sklearn_mlem.analysis import residual_profile, transfer_profile

N_UNITS = 20
DESIGNS = ("layers", "groups", "across", "across-groups", "subjects", "residual")


def codes(rng: np.random.Generator, cosine: float) -> np.ndarray:
    """Two directions of length 1 that have this cosine."""
    plane = np.linalg.qr(rng.normal(size=(N_UNITS, 2)))[0].T
    return np.array([[1, 0], [cosine, np.sqrt(1 - cosine**2)]]) @ plane


def transfer(design: str, cosine: float, noise: float, seed: int) -> pd.Series:
    """The row of a planted feature, beside a stronger one that it is correlated with.

    The two sides share most of their noise. Groups each have an offset, and a code
    that strays from the common one.
    """
    rng, n = np.random.default_rng(seed), 96
    a, groups = rng.random(n) < 0.5, np.arange(n) // 8
    X = pd.DataFrame({"a": a, "b": a ^ (rng.random(n) < 0.25)})
    side = rng.random(n) < np.where(a, 0.7, 0.4)

    def system(rng: np.random.Generator) -> np.ndarray:
        shared = rng.normal(size=(n, 1, N_UNITS))
        if "groups" in design:
            offset, stray = rng.normal(size=(2, 12, 1, N_UNITS))[:, groups]
            shared += offset + 0.5 * stray * a[:, None, None]
        y = noise * (0.8 * shared + 0.6 * rng.normal(size=(n, 2, N_UNITS)))
        y += a[:, None, None] * codes(rng, cosine)
        y += 2 * X[["b"]].to_numpy()[..., None] * codes(rng, 1)
        return y[np.arange(n), 1 * side] if "across" in design else y

    options: dict = {"groups": groups} if "groups" in design else {}
    if "across" in design:
        X["side"], options["across"] = side, "side"
    if design == "subjects":
        options["subjects"] = [system(rng) for _ in range(8)]
    else:
        options["responses"] = system(rng)
    return transfer_profile(X, **options).iloc[2]


def residual(grouped: bool, effect: float, seed: int) -> pd.DataFrame:
    """Two correlated features, their exclusive-or, and a column that tracks one."""
    rng, n = np.random.default_rng(seed), 96
    a, groups = rng.random(n) < 0.5, np.arange(n) // 8
    b, left = a ^ (rng.random(n) < 0.3), a + rng.normal(size=n)
    y = np.c_[3 * a, 3 * b, effect * (a ^ b), effect / 2 * left]
    y = y @ rng.normal(size=(4, N_UNITS)) / N_UNITS**0.5 + rng.normal(size=(n, N_UNITS))
    if grouped:
        y += rng.normal(size=(12, N_UNITS))[groups]
    given = pd.DataFrame({"a": a, "b": b}), y, pd.DataFrame({"left": left})
    return residual_profile(
        *given, groups=groups if grouped else None, cv=2, random_state=seed
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="a fifth for power")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    arguments = parser.parse_args()
    runs, designs = arguments.runs, arguments.designs
    print("design, cosine, noise: flagged, shown, mean alignment (SE), coverage")
    for design in (name for name in designs if name != "residual"):
        for cosine, noise in ((0, 0.4), (0.5, 0.1), (0.5, 0.4), (0.5, 0.8)):
            seeds = range(runs // 5 if cosine else runs)
            rows = pd.DataFrame([transfer(design, cosine, noise, k) for k in seeds])
            shown = rows.dropna(subset="alignment")
            covered = (shown["ci_low"] < cosine) & (cosine < shown["ci_high"])
            print(
                f"{design}, {cosine}, {noise}: {(rows['pvalue'] < 0.05).mean():.1%}, "
                f"{len(shown) / len(rows):.0%}, {shown['alignment'].mean():.3f} "
                f"({shown['alignment'].sem():.3f}), {covered.mean():.1%}",
                flush=True,
            )
    if "residual" not in designs:
        return
    print("groups, effect: each term flagged, and any term significant")
    for grouped in (False, True):
        for effect in (0, 1.5):
            seeds = range(runs // 5 if effect else runs)
            tables = [residual(grouped, effect, k) for k in seeds]
            rates = np.mean([table["pvalue"] < 0.05 for table in tables], axis=0)
            anywhere = np.mean([table["significant"].any() for table in tables])
            print(
                f"{grouped}, {effect}: left out {rates[0]:.1%}, a × b {rates[1]:.1%}, "
                f"any {anywhere:.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
