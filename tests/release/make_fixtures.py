"""Record what release 0.1.0 does. No other version may run this.

    mkdir ../release && git archive 07285f6 | tar -x -C ../release
    PYTHONPATH=../release python tests/release/make_fixtures.py

The fixtures were made with Python 3.11, NumPy 2.4, pandas 3.1, scikit-learn 1.9, torch
2.13 and transformers 5.27. Making them again would lose those versions' pickles.
"""

import inspect
import json
import os
import pickle
import shutil
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

import sklearn_mlem

FIXTURES = Path(__file__).absolute().parent / "fixtures"
WORDS = "the old small red tall sad dog dogs cat cats sings sing left ."


def make_inputs():
    """Balanced, unbalanced, continuous and partly missing features, with responses."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "number": rng.choice(["sg", "pl"], 60),
            "animal": rng.choice(["cat", "dog", "owl"], 60),
            "length": rng.uniform(2, 9, 60).round(1),
            "tense": rng.choice(["past", "present", None], 60, p=[0.55, 0.3, 0.15]),
        }
    )
    codes = pd.get_dummies(X.assign(length=X["length"] / 4)).to_numpy(float)
    signal = np.einsum("sc,clu->slu", codes, rng.normal(size=(codes.shape[1], 2, 6)))
    noise = rng.normal(size=(6, *signal.shape))
    X.to_csv("stimuli.csv", index=False)
    np.save("responses.npy", signal + noise[0])
    np.save("subjects.npy", (signal + 2 * noise[1:]).astype(np.float16))


def make_model():
    """A masked language model of two layers, with random weights."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split()]
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=16,
        initializer_range=0.5,
    )
    torch.manual_seed(0)
    transformers.BertForPreTraining(config).save_pretrained("bert")
    vocabulary = {token: i for i, token in enumerate(tokens)}
    transformers.BertTokenizer(vocabulary).save_pretrained("bert")


def signatures(cases):
    """Those of all public functions, classes and methods. A property has none."""
    found = {}
    for module in cases.MODULES:
        for name in cases.public(f"{module}:__all__"):
            item = cases.public(path := f"{module}:{name}")
            found[path] = cases.signature(item)
            for owner in item.__mro__ if inspect.isclass(item) else ():
                if not owner.__module__.startswith("sklearn_mlem"):
                    continue
                for key in (key for key in vars(owner) if not key.startswith("_")):
                    member = getattr(item, key)
                    parameters = cases.signature(member) if callable(member) else None
                    found[f"{path}.{key}"] = parameters
    return found


def make_pickles(cases):
    """Save each estimator as fitted, and again once used. Return what each said."""
    Path("pickles").mkdir()
    estimators = {name: estimator for name, (estimator, _) in cases.ESTIMATORS.items()}
    said = {}
    for name, estimator in (estimators | cases.TEXT_ESTIMATORS).items():
        fresh = pickle.dumps(cases.fit(name, estimator))
        said[name] = {"params": estimator, "answers": cases.answers(name, estimator)}
        Path(f"pickles/{name}.pkl").write_bytes(fresh)
        if (used := pickle.dumps(estimator)) != fresh:
            Path(f"pickles/{name}-used.pkl").write_bytes(used)
    matrices = {"labelled": cases.DISTANCES[cases.TEST], "masked": cases.MASKED[:12]}
    Path("matrices.pkl").write_bytes(pickle.dumps(matrices))
    return said


def make_cache(cases):
    activations = {}
    for name, (options, texts) in cases.CACHED.items():
        extractor = cases.HFActivationExtractor(**options, device="cpu", cache="cache")
        activations[name] = extractor.transform_layers(texts)[..., :8]
    for lock in Path("cache").rglob("*.lock"):
        lock.unlink()
    return activations


def make_results(cases):
    """The folder of `profile` and of `study`, without the large figures and page."""
    for line in (cases.COMMAND, cases.COMMAND.replace("profile", "study")):
        assert cases.main(line.split()) == 0
    for path in Path("results").iterdir():
        if path.suffix not in (".csv", ".json"):
            path.unlink()


def record(name, entries):
    """Write JSON with a line for each entry."""
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
    Path(f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def main():
    if Path(sklearn_mlem.__file__).with_name("exceptions.py").exists():
        raise SystemExit(f"This is not release 0.1.0. {__doc__}")
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    os.chdir(FIXTURES)
    make_inputs()
    make_model()
    cases = import_module("cases")  # which reads the inputs
    record("signatures", signatures(cases))
    record("flags", cases.flags())
    for name, calls in (("tables", cases.TABLES), ("grouped", cases.GROUPED_TABLES)):
        record(name, cases.plain({k: cases.quietly(call) for k, call in calls.items()}))
    record("pickles", cases.plain(cases.quietly(partial(make_pickles, cases))))
    record("cache", cases.plain(make_cache(cases)))
    make_results(cases)


if __name__ == "__main__":
    main()
