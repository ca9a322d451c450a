"""Time HFActivationExtractor beside a plain padded loop, on BERT and on the CPU.

Run: python benchmarks/extraction.py (8 minutes, or 20 on a CPU without instructions
for bfloat16). It fails if a ratio is missed.
"""

import resource
import sys
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import torch
import transformers
from sklearn.base import clone

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.datasets import make_relative_clauses, make_short_sentences

MODEL = "google-bert/bert-base-uncased"


def make_texts(n=1000):
    """Running text, cut into pieces of 3 to 40 words whose lengths are shuffled."""
    rng = np.random.default_rng(0)
    sentences = make_relative_clauses().sentences
    texts = {}
    while len(texts) < n:
        words = " ".join(sentences[i] for i in rng.choice(len(sentences), 5)).split()
        texts[" ".join(words[: rng.integers(3, 41)])] = None
    return list(texts)


@torch.no_grad()
def padded_loop(model, tokenizer, texts):
    batches = []
    for start in range(0, len(texts), 32):
        inputs = tokenizer(texts[start : start + 32], padding=True, return_tensors="pt")
        states = model(**inputs, output_hidden_states=True).hidden_states
        batches.append(torch.stack([layer[:, 0] for layer in states], dim=1))
    return torch.cat(batches).numpy()


def timed(function, *args):
    start = process_time()
    result = function(*args)
    return result, process_time() - start


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def precision(extractor):
    """The most that bfloat16 changes a layer's held-out R²."""
    data = make_short_sentences()
    scores = []
    for dtype in ("float32", "bfloat16"):
        extractor = clone(extractor).set_params(dtype=dtype)
        responses = extractor.transform_layers(data.sentences, range(1, 13))
        scores.append(layer_profile(data.features, responses, random_state=0)["score"])
    return (scores[0] - scores[1]).abs().max()


def main():
    # On a busy machine, threads wait for each other and the clock is no measure.
    torch.set_num_threads(1)
    texts = make_texts()
    extractor = HFActivationExtractor(MODEL, layer=5, device="cpu")
    # Every timing starts with the weights in memory.
    extractor.transform_layers(["Warm up."])
    before = peak_megabytes()
    ours, all_layers = timed(extractor.transform_layers, texts)
    growth = peak_megabytes() - before
    _, one_layer = timed(extractor.transform, texts)
    with TemporaryDirectory() as folder:
        cached = clone(extractor).set_params(cache=folder)
        _, cold = timed(cached.transform_layers, texts)
        stored, warm = timed(cached.transform_layers, texts)
    half = clone(extractor).set_params(dtype="bfloat16")
    half.transform_layers(["Warm up."])
    _, bfloat16 = timed(half.transform_layers, texts)

    model = transformers.AutoModel.from_pretrained(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    padded_loop(model, tokenizer, ["Warm up."])
    expected, baseline = timed(padded_loop, model, tokenizer, texts)
    for result in (ours, stored):
        np.testing.assert_allclose(result, expected, atol=1e-3)

    rows = [
        ("padded loop, batch 32", baseline, 0),
        ("all layers", all_layers, 1.5),
        ("layer 5 alone", one_layer, 3),
        ("all layers, cold cache", cold, 0),
        ("all layers, warm cache", warm, 50),
        ("all layers, bfloat16", bfloat16, 0),
    ]
    print(f"{len(texts)} texts, CPU time on one thread")
    for name, seconds, _ in rows:
        print(f"{name:24}{seconds:8.2f} s{baseline / seconds:8.1f} times faster")
    print(
        f"Peak memory: {before:.0f} MB with the model loaded, and {growth:.0f} MB more "
        f"for all layers, of which the output is {ours.nbytes / 1e6:.0f} MB."
    )
    print(f"bfloat16 changes R² by at most {precision(extractor):.4f}.")
    if missed := [name for name, seconds, goal in rows if baseline / seconds < goal]:
        sys.exit(f"Too slow: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
