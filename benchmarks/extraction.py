"""Time the extraction of activations and the scoring of sentences, on the CPU.

Run: python benchmarks/extraction.py [PART ...] [--blimp FOLDER]. It fails if a goal is
missed. The parts, all by default, are:

- decoder: shared prefixes in distilgpt2, beside ordinary batches (8 minutes);
- encoder: BERT beside the machine's matrix products (1 minute);
- loop: BERT beside a plain padded loop (8 minutes, or 20 on a CPU without instructions
  for bfloat16).
"""

import argparse
import resource
import signal
import sys
from tempfile import TemporaryDirectory
from time import process_time
from unittest.mock import patch

import numpy as np
import torch
import transformers
from numpy.linalg import norm
from sklearn.base import clone

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.behavior import SentenceScorer
from sklearn_mlem.datasets import (
    load_blimp,
    make_relative_clauses,
    make_short_sentences,
)

MODEL = "google-bert/bert-base-uncased"
DECODER = "distilbert/distilgpt2"
# Rows, inner size and columns. A square product of 2,048 is no faster.
N, K, M = 2048, 768, 3072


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


def timed_beside_products(function, texts):
    """The result, its CPU seconds, and the products' operations a second meanwhile.

    A shared machine's speed drifts by a third within seconds, even in CPU time. So the
    pass is interrupted twice a second to time a large product, whose time is left out.
    """
    left, right, out = torch.randn(N, K), torch.randn(M, K), torch.zeros(N, M)
    times = []

    def sample(*_):
        start = process_time()
        torch.mm(left, right.T, out=out)
        times.append(process_time() - start)
        signal.setitimer(signal.ITIMER_REAL, 0.5)

    torch.mm(left, right.T, out=out)
    signal.signal(signal.SIGALRM, sample)
    start = process_time()
    sample()
    result = function(texts)
    signal.setitimer(signal.ITIMER_REAL, 0)
    seconds = process_time() - start - sum(times)
    return result, seconds, np.mean(2 * N * K * M / np.array(times))


def run(task, model, texts):
    """Time "activations", "scores" or filling a "cache", with the weights loaded."""
    with TemporaryDirectory() as folder:
        if task == "scores":
            function = SentenceScorer(model, device="cpu").score_samples
        else:
            cache = task == "cache" and folder
            extractor = HFActivationExtractor(model, device="cpu", cache=cache)
            function = extractor.transform_layers
        function(["Warm up."])
        return timed_beside_products(function, list(texts))


def without_packs():
    """Make every text run in an ordinary batch."""
    return patch("sklearn_mlem.hf._packs._shapes", lambda checkpoint: [])


def decoder(options):
    """Yield the name of each piece of work that misses its goal."""
    clauses = make_relative_clauses().sentences
    # Each of these numbers is one token.
    unrelated = [f"{i} {text}" for i, text in enumerate(make_texts(250))]
    # Where the work is the same, the goal leaves 5% for noise.
    rows = [
        ("relative clauses", "activations", clauses, 2.2),
        ("relative clauses", "scores", clauses, 2.2),
        ("relative clauses", "cache", clauses, 0),
        ("nothing shared", "activations", unrelated, 0.95),
        ("nothing shared", "scores", unrelated, 0.95),
    ]
    if options.blimp:
        pairs = load_blimp(options.blimp)
        blimp = [*pairs["sentence_good"], *pairs["sentence_bad"]]
        rows += [("BLiMP", task, blimp, 0) for task in ("activations", "scores")]
    print(f"{DECODER}, CPU time on one thread")
    for name, task, texts, goal in rows:
        with without_packs():
            expected, old, old_rate = run(task, DECODER, texts)
        result, new, new_rate = run(task, DECODER, texts)
        if task == "scores":
            result, expected = result[:, None], expected[:, None]
        error = (norm(result - expected, axis=-1) / norm(expected, axis=-1)).max()
        if not error < 1e-5:
            sys.exit(f"Packs change the {task} by {error:.0e}.")
        gain = old * old_rate / (new * new_rate)
        print(
            f"{name}, {task}: {old:.1f} s in batches, {new:.1f} s in packs, "
            f"{old / new:.2f} times faster, or {gain:.2f} at one speed of the machine. "
            f"Results differ by {error:.0e}.",
            flush=True,
        )
        if gain < goal:
            yield f"{name}, {task}"


def encoder(options):
    """Yield the encoder's name if it is under 75% of the rate of matrix products."""
    texts = make_texts()
    config = transformers.AutoConfig.from_pretrained(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    n = np.array([len(ids) for ids in tokenizer(texts)["input_ids"]])
    # Four projections, the MLP and the attention, for the texts' own tokens alone.
    d, inner = config.hidden_size, config.intermediate_size
    operations = (
        config.num_hidden_layers * 2 * d * (n * (4 * d + 2 * inner + 2 * n)).sum()
    )
    _, seconds, rate = run("activations", MODEL, texts)
    print(
        f"{MODEL}: {seconds:.1f} s, {operations / seconds / rate:.1%} of the "
        f"{rate / 1e9:.0f} GFLOP/s of a matrix product."
    )
    if operations / seconds / rate <= 0.75:
        yield "the encoder's share of the matrix-product rate"


def loop(options):
    """Yield the name of each method that gains too little on a plain loop."""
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
    yield from (name for name, seconds, goal in rows if baseline / seconds < goal)


def main():
    parts = {"decoder": decoder, "encoder": encoder, "loop": loop}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--blimp", help="a folder of BLiMP's .jsonl files")
    options = parser.parse_args()
    # On a busy machine, threads wait for each other and the clock is no measure.
    torch.set_num_threads(1)
    chosen = [parts[name] for name in options.parts or parts]
    if missed := [name for part in chosen for name in part(options)]:
        sys.exit(f"Too slow: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
