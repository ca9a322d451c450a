"""Texts that begin alike, and a check of them against plain transformers.

benchmarks/architecture_sweep.py runs the check on every decoder.
"""

from itertools import product

import numpy as np
import torch
from architectures import alone, encode
from language_models import assert_close, calls_of

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.behavior import SentenceScorer


def tree(stem=12, roots="ab"):
    """Shuffled texts: a root, `stem` more letters, and one to three that vary."""
    rng = np.random.default_rng(0)
    middle = rng.choice(list("ghijklmnopqrstuvwxyz"), stem).tolist()
    endings = [end for n in (1, 2, 3) for end in product("cde", repeat=n)]
    texts = [" ".join([root, *middle, *end]) for root in roots for end in endings]
    return rng.permutation(texts).tolist()


def tokens_run():
    """Collect the token ids of every batch that enters a small model."""
    return calls_of(lambda module: getattr(module, "num_embeddings", 0) == 128)


def share_run(batches, texts):
    """The tokens that were run, over those of the texts."""
    return sum(batch.numel() for batch in batches) / len(" ".join(texts).split())


@torch.no_grad()
def check_prefixes(model, texts):
    """Check activations and scores, and tell for each whether prefixes were shared."""
    network = model[0]
    extractor = HFActivationExtractor(model, pooling="mean", prepend_bos=False)
    with tokens_run() as extracted:
        layers = extractor.transform_layers(texts)
    # A scorer never reads the last token, so these differ before it.
    turned = [text[:2] + text[4:] + text[1:3] for text in texts]
    with tokens_run() as scored:
        scores = SentenceScorer(model).score_samples(turned)
    by_length = sorted(range(len(texts)), key=lambda i: len(texts[i]))
    for i in by_length[:: (len(texts) - 1) // 5]:
        assert_close(layers[i], extractor.transform_layers([texts[i]])[0])
        ids = encode(model, turned[i])
        given = torch.cat([torch.tensor([[1]]), ids[:, :-1]], dim=1)
        logp = network(**alone(network, given)).logits[0].log_softmax(-1)
        np.testing.assert_allclose(scores[i], logp.gather(1, ids.T).sum(), rtol=1e-5)
    return share_run(extracted, texts) < 0.75, share_run(scored, texts) < 0.75
