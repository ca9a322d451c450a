"""Record what release 0.2.0 stores and computes. No other version may run this.

    mkdir ../release && git archive 64cb1a5 | tar -x -C ../release
    PYTHONPATH=../release:tests python tests/release/make_fixtures.py

The inputs, the BERT and the folder 0.1 were made by release 0.1.0 (07285f6), with this
script as 64cb1a5 has it. Both used Python 3.11, NumPy 2.4, pandas 3.1, scikit-learn
1.9, torch 2.13 and transformers 5.27. Making the fixtures again would lose those
versions' pickles.
"""

import inspect
import json
import os
import pickle
import shutil
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

import pandas as pd
import torch
import transformers
from release import cases
from release.cases import FIXTURES, LAYERS, SUBJECTS, X, Y

from sklearn_mlem import MLEMRegressor, analysis, behavior, neuro, plot

OUT = FIXTURES / "0.2"
MODULES = "analysis behavior cli datasets hf metrics neuro plot"


def make_models():
    """Models of two layers, with random weights."""
    blocks = {
        "hidden_size": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "initializer_range": 0.5,
    }
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file="bert/tokenizer.json", bos_token="[CLS]", unk_token="[UNK]"
    )
    tokenizer.backend_tokenizer.post_processor = None
    pixels = transformers.ViTImageProcessorPil(size={"height": 8, "width": 8})
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 2, "eos_token_id": 3}
    models = {
        "gpt2": (blocks | ids | {"n_inner": 8, "n_positions": 16}, tokenizer),
        "vit": (
            blocks | {"intermediate_size": 8, "image_size": 8, "patch_size": 4},
            pixels,
        ),
        "resnet": (
            {"embedding_size": 4, "hidden_sizes": [8, 12], "depths": [1, 1]},
            pixels,
        ),
        "wav2vec2": (
            blocks
            | {
                "intermediate_size": 8,
                "conv_dim": [4] * 7,
                "num_conv_pos_embeddings": 4,
                "num_conv_pos_embedding_groups": 2,
            },
            transformers.Wav2Vec2FeatureExtractor(),
        ),
        "whisper": (
            ids
            | {"d_model": 8, "num_mel_bins": 8, "max_source_positions": 50}
            | {"max_target_positions": 4, "pad_token_id": 0, "encoder_layers": 2}
            | {"encoder_attention_heads": 2, "encoder_ffn_dim": 8, "decoder_layers": 1}
            | {"decoder_attention_heads": 2, "decoder_ffn_dim": 8},
            transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1),
        ),
    }
    for name, (settings, processor) in models.items():
        torch.manual_seed(0)
        auto = "AutoModelForCausalLM" if name == "gpt2" else "AutoModel"
        config = transformers.AutoConfig.for_model(name, **settings)
        getattr(transformers, auto).from_config(config).save_pretrained(name)
        processor.save_pretrained(name)


def make_pickles():
    """Save each estimator before and after its fit, and record what it said."""
    (OUT / "pickles").mkdir()
    dump("unfitted", cases.estimators())
    said = {}
    for name, estimator in cases.estimators().items():
        params = cases.plain(estimator)
        answers = cases.answers(name, cases.fit(name, estimator))
        said[name] = {"params": params, "answers": answers}
        dump(f"pickles/{name}", estimator)  # once used, with whatever that left in it
    record("pickles", said)
    dump("matrices", cases.matrices())
    dump("windows", neuro.windows(LAYERS[:3], 4, step=2, average=True))


def make_displays():
    """One Display of each class, not yet drawn, since a figure is Matplotlib's."""
    X2, shared = X[["number", "animal"]], {"cv": 3, "random_state": 0}
    profile = analysis.layer_profile(X2, LAYERS, confidence=0.9, **shared)
    group, each = analysis.group_profile(X2, SUBJECTS, return_subjects=True, **shared)
    ceiling = analysis.noise_ceiling(SUBJECTS, **shared)
    units = analysis.unit_profile(X2, LAYERS, **shared)
    curve = analysis.top_units_curve(X2, LAYERS, **shared)
    clusters = analysis.cluster_units(units, n_clusters=[2], random_state=0)
    models = pd.concat([profile.assign(model=name) for name in "ab"], ignore_index=True)
    pairs = pd.DataFrame({"sentence_good": cases.TEXTS[:9]})
    pairs["sentence_bad"] = cases.TEXTS[20:29]
    scored = behavior.score_pairs(behavior.NGramScorer().fit(cases.TEXTS[::3]), pairs)
    distances = plot.DistanceDisplay.from_estimator(
        MLEMRegressor().fit(X2, Y), X2[:6], Y[:6]
    )
    displays = [
        plot.DepthDisplay(models),
        plot.DistanceDisplay(distances.observed, distances.predicted),
        plot.FeatureCorrelationDisplay(analysis.feature_correlations(X2)),
        plot.HeatmapDisplay(profile),
        plot.LayerClusterDisplay(clusters),
        plot.MDSDisplay(analysis.mds_embedding(LAYERS[:8], random_state=0), X2[:8]),
        plot.NestingDisplay(analysis.hierarchy_profile(X2, LAYERS, depth=2, **shared)),
        plot.PairAccuracyDisplay(behavior.pair_accuracy(scored)),
        plot.ProfileDisplay(profile, confidence=0.9),
        plot.RegionDisplay(each, profile=group, ceiling=ceiling),
        plot.SimilarityDisplay(analysis.layer_similarity(LAYERS, SUBJECTS[0], X2)),
        plot.TimeCourseDisplay(group, ceiling=ceiling),
        plot.TopUnitsDisplay(curve),
        plot.UnitClusterDisplay(clusters),
        plot.UnitScoreDisplay(units, profile=profile, curve=curve),
    ]
    displays = {type(display).__name__: display for display in displays}
    dump("displays", displays)


def make_cache():
    names = (name for name in cases.CACHED if name != "hub")
    record("cache", {name: cases.activations(name, OUT / "cache") for name in names})
    for lock in (OUT / "cache").rglob("*.lock"):
        lock.unlink()


def make_results():
    """The folder of the commands, without the large figures and page."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        cases.write_recordings(Path())
        for command in cases.COMMANDS:
            assert cases.run(command) == 0
        large = shutil.ignore_patterns("*.png", "*.pdf", "*.html")
        shutil.copytree("results", OUT / "results", ignore=large)


def signatures():
    """Those of all public functions, classes and methods."""
    found = {}
    for module in ["", *MODULES.split()]:
        for name in cases.public(f"{module}:__all__"):
            item = cases.public(path := f"{module}:{name}")
            found[path] = cases.signature(item)
            for owner in item.__mro__ if inspect.isclass(item) else ():
                if not owner.__module__.startswith("sklearn_mlem"):
                    continue
                for key in vars(owner):
                    member = getattr(item, key)
                    if callable(member) and not key.startswith(("_", "set_")):
                        found[f"{path}.{key}"] = cases.signature(member)
    return found


def dump(name, value):
    (OUT / f"{name}.pkl").write_bytes(pickle.dumps(value))


def record(name, entries):
    """Write JSON with a line for each entry."""
    lines = (
        f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}"
        for key, value in cases.plain(entries).items()
    )
    (OUT / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def main():
    if MLEMRegressor().alpha != 1 or not hasattr(neuro, "crossnobis"):
        raise SystemExit(f"This is not release 0.2.0. {__doc__}")
    if OUT.exists():
        raise SystemExit(f"The fixtures are in {OUT} already. {__doc__}")
    OUT.mkdir()
    os.chdir(FIXTURES)
    warnings.simplefilter("ignore", UserWarning)
    make_models()
    make_pickles()
    make_displays()
    make_cache()
    record("tables", {name: call() for name, call in cases.TABLES.items()})
    record("signatures", signatures())
    record("flags", cases.flags())
    make_results()


if __name__ == "__main__":
    main()
