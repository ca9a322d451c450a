"""Time SentenceScorer beside one forward pass per token, on BERT and on the CPU.

Run: python benchmarks/pseudo_likelihood.py (under 2 minutes). It fails if the scorer
is less than 3 times faster.
"""

import sys
from time import process_time

import numpy as np
import torch
import transformers

from sklearn_mlem.behavior import SentenceScorer
from sklearn_mlem.datasets import make_agreement_pairs

MODEL = "google-bert/bert-base-uncased"


@torch.no_grad()
def one_pass_per_token(model, tokenizer, text):
    ids = tokenizer(text, return_tensors="pt")["input_ids"]
    total = 0.0
    for position in range(1, ids.shape[1] - 1):
        masked = ids.clone()
        masked[0, position] = tokenizer.mask_token_id
        logp = model(masked).logits[0, position].log_softmax(-1)
        total += logp[ids[0, position]].item()
    return total


def main():
    # On a busy machine, threads wait for each other and the clock is no measure.
    torch.set_num_threads(1)
    sentences = make_agreement_pairs()["sentence_good"].drop_duplicates()
    texts = sentences.sample(40, random_state=0).tolist()
    model = transformers.AutoModelForMaskedLM.from_pretrained(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    scorer = SentenceScorer((model, tokenizer), "pll")
    scorer.score_samples(["Warm up."])

    start = process_time()
    scores = scorer.score_samples(texts)
    batched = process_time() - start
    start = process_time()
    expected = [one_pass_per_token(model, tokenizer, text) for text in texts]
    baseline = process_time() - start
    np.testing.assert_allclose(scores, expected, atol=1e-3)

    n_tokens = sum(len(tokenizer.tokenize(text)) for text in texts)
    print(f"{len(texts)} texts, {n_tokens} tokens, CPU time on one thread")
    print(f"one pass per token {baseline:8.2f} s")
    print(f"SentenceScorer     {batched:8.2f} s{baseline / batched:8.1f} times faster")
    if baseline < 3 * batched:
        sys.exit("Too slow.")


if __name__ == "__main__":
    main()
