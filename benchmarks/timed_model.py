"""Time one pass of a model over some texts, for extraction.py, in any version.

Run: python benchmarks/timed_model.py {activations,scores,cache} MODEL FOLDER
It reads FOLDER/texts.json, and writes FOLDER/result.npz.

A shared machine's speed drifts by a third within seconds, even in CPU time. So the pass
is interrupted twice a second to time a large matrix product, whose time is left out.
"""

import json
import signal
import sys
from pathlib import Path
from time import process_time

import numpy as np
import torch

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.behavior import SentenceScorer

# Rows, inner size and columns. A square product of 2,048 is no faster.
N, K, M = 2048, 768, 3072


def timed_beside_products(function, texts):
    """The result, its CPU seconds, and the products' operations a second meanwhile."""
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


def main(task, model, folder):
    torch.set_num_threads(1)
    folder = Path(folder)
    if task == "scores":
        function = SentenceScorer(model, device="cpu").score_samples
    else:
        cache = task == "cache" and folder / "cache"
        extractor = HFActivationExtractor(model, device="cpu", cache=cache)
        function = extractor.transform_layers
    function(["Warm up."])
    texts = json.loads((folder / "texts.json").read_text())
    result, seconds, rate = timed_beside_products(function, texts)
    np.savez(folder / "result.npz", result=result, seconds=seconds, rate=rate)


if __name__ == "__main__":
    main(*sys.argv[1:])
