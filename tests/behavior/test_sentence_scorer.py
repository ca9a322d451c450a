"""Sentence scores equal those of one forward pass per token."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from language_models import (
    BERT,
    GPT2,
    MINI,
    ROBERTA,
    T5,
    batches_run,
    plain,
    tiny,
)
from sklearn.base import clone

from sklearn_mlem.behavior import SentenceScorer, score_pairs
from sklearn_mlem.datasets import load_blimp

# One token; a final full stop; a leading space; a word of several tokens.
TEXTS = ["Dogs", "The", "The dog barks.", " The dog barks.", "I hyperventilated"]


@torch.no_grad()
def chain_rule(model, text, bos):
    network, tokenizer = model
    ids = torch.tensor([bos, *tokenizer(text, add_special_tokens=False).input_ids])
    logp = network(ids[None]).logits[0].log_softmax(-1)
    return [logp[i - 1, ids[i]].item() for i in range(1, len(ids))]


@torch.no_grad()
def masked_in_turn(model, text, whole_word):
    """Words are told from the spelling of the tokens, for texts as plain as TEXTS."""
    network, tokenizer = model
    ids = tokenizer(text).input_ids
    tokens = tokenizer.convert_ids_to_tokens(ids)
    if tokenizer.mask_token == "[MASK]":
        continues = [token.startswith("##") for token in tokens]
    else:
        continues = [token.isalpha() and token[0] != "Ġ" for token in tokens]
    scores = []
    for i in range(1, len(ids) - 1):
        stop = continues.index(False, i + 1) if whole_word else i + 1
        masked = torch.tensor([ids])
        masked[0, i:stop] = tokenizer.mask_token_id
        scores.append(network(masked).logits[0, i].log_softmax(-1)[ids[i]].item())
    return scores


@cache
def slowly(name, method, text):
    if method == "causal":
        return chain_rule(plain(name, "AutoModelForCausalLM"), text, bos=50256)
    model = plain(name, "AutoModelForMaskedLM")
    return masked_in_turn(model, text, whole_word=method == "pll_l2r")


@pytest.mark.parametrize(
    ("name", "method", "texts"),
    [
        (GPT2, "causal", [*TEXTS, "Yes<|endoftext|>No!"]),
        (BERT, "pll", TEXTS),
        (BERT, "pll_l2r", TEXTS[-1:]),
        (ROBERTA, "pll_l2r", TEXTS[::3]),
    ],
)
def test_scores_and_token_surprisals(name, method, texts):
    expected = [slowly(name, method, text) for text in texts]
    scorer = SentenceScorer(name, method)
    sums = [sum(scores) for scores in expected]
    np.testing.assert_allclose(scorer.score_samples(texts), sums, atol=1e-3)
    table = scorer.set_params(batch_size=3).token_surprisals(texts[::-1])
    flat = np.concatenate(expected[::-1])
    np.testing.assert_allclose(-table["surprisal"], flat, atol=1e-3)


def test_masking_the_rest_of_a_word_removes_its_hints():
    scores = [sum(slowly(BERT, method, TEXTS[-1])) for method in ("pll", "pll_l2r")]
    scorer = SentenceScorer(BERT).fit()
    assert scorer.method_ == "pll_l2r"
    assert scorer.score_samples(TEXTS[-1:])[0] < scores[0] - 1


def test_a_pair_that_differs_in_its_first_word():
    good, bad = "This dog barks.", "These dog barks."
    pairs = pd.DataFrame({"sentence_good": [good], "sentence_bad": [bad]})
    scorer = SentenceScorer(GPT2).fit()
    assert scorer.method_ == "causal"
    scored = score_pairs(scorer, pairs).iloc[0]
    for text, logp in [(good, scored["logp_good"]), (bad, scored["logp_bad"])]:
        assert logp == pytest.approx(sum(slowly(GPT2, "causal", text)), abs=1e-3)
    assert scored["correct"]


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("albert", {}),
        ("distilbert", {}),
        ("electra", {}),
        # Its head does not call the output embeddings, so nothing can be skipped.
        ("mobilebert", {"embedding_size": 8, "intra_bottleneck_size": 8}),
    ],
)
def test_other_masked_heads(model_type, settings):
    model = tiny(model_type, "AutoModelForMaskedLM", initializer_range=0.3, **settings)
    table = SentenceScorer(model).token_surprisals(TEXTS)
    expected = np.concatenate([masked_in_turn(model, text, True) for text in TEXTS])
    np.testing.assert_allclose(-table["surprisal"], expected, rtol=1e-4)


def test_a_tokenizer_that_adds_tokens_gives_one_bos_and_no_eos():
    # Gemma 2 also caps its logits after the projection.
    settings = {"num_key_value_heads": 2, "head_dim": 8, "final_logit_softcapping": 0.1}
    model = tiny("gemma2", "AutoModelForCausalLM", **settings)
    table = SentenceScorer(model).token_surprisals(TEXTS)
    expected = np.concatenate([chain_rule(model, text, bos=101) for text in TEXTS])
    np.testing.assert_allclose(-table["surprisal"], expected, atol=1e-4)


def test_masked_copies_share_a_batch_and_one_position_each_is_projected():
    scorer = SentenceScorer(tiny(auto_class="AutoModelForMaskedLM"), "pll")
    projected = []
    scorer.model[0].cls.predictions.decoder.register_forward_hook(
        lambda module, args, logits: projected.append(logits.numel() // 30522)
    )
    with batches_run() as batches:
        scorer.score_samples(["one two three four five", "six seven"])
    assert [len(batch) for batch in batches] == projected == [7]


def test_queries_beyond_one_chunk_keep_their_order(monkeypatch):
    scorer = SentenceScorer(tiny(auto_class="AutoModelForMaskedLM"))
    at_once = scorer.token_surprisals(TEXTS)
    monkeypatch.setattr("sklearn_mlem.hf._language._QUERIES_AT_ONCE", 4)
    pd.testing.assert_frame_equal(scorer.token_surprisals(TEXTS), at_once)


@pytest.mark.filterwarnings("ignore:.* reads 1 of the 10 words")  # the emoji, in BERT
@pytest.mark.parametrize("name", [GPT2, BERT])
def test_word_surprisals_add_up_their_tokens(name):
    texts = [" Zoë's well-fed 😀 hyperventilated, twice.", "No", "Not once"]
    scorer = SentenceScorer(name)
    words, tokens = scorer.word_surprisals(texts), scorer.token_surprisals(texts)
    spelled = ["Zoë's", "well-fed", "😀", "hyperventilated", ",", "twice", ".", "No"]
    assert words["word"].tolist() == [*spelled, "Not", "once"]
    assert words["row"].tolist() == [0] * 7 + [1, 2, 2]
    assert words["n_tokens"].sum() == len(tokens)
    for word in words.itertuples():
        assert word.text[word.start : word.end] == word.word
        # A token may begin with the space before its word.
        own = tokens.query("row == @word.row and @word.start - 1 <= start < @word.end")
        own = own[own["end"] >= word.start + (word.word in ",.")]
        assert word.surprisal == pytest.approx(own["surprisal"].sum())


def test_a_word_that_the_tokenizer_drops_has_no_surprisal():
    scorer = SentenceScorer(tiny(auto_class="AutoModelForMaskedLM"))
    words = scorer.word_surprisals(["a \u200b cat"])
    assert words["surprisal"].isna().tolist() == [False, True, False]


def test_clones_and_pickles_hold_no_weights():
    scorer = SentenceScorer(GPT2, batch_size=2).fit(TEXTS)
    assert len(pickle.dumps(scorer)) < 2_000
    assert vars(clone(scorer)) == scorer.get_params()


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        (BERT, "causal", "needs a causal language model"),
        (GPT2, "pll", "needs a masked language model"),
        (T5, "auto", "needs a causal language model"),
        (GPT2, "chain", "method must be one of"),
        (MINI, "pll", "would be random. Give a masked language model"),
    ],
)
def test_a_model_that_cannot_score_is_refused(name, method, message):
    with pytest.raises(ValueError, match=message):
        SentenceScorer(name, method).score_samples(["Hi."])


def test_a_loaded_model_needs_its_head():
    with pytest.raises(ValueError, match="Load it as BertForMaskedLM"):
        SentenceScorer(tiny()).fit()


@pytest.mark.parametrize(
    ("texts", "error", "message"),
    [
        ("Hi.", TypeError, "single string"),
        (["Hi.", None], ValueError, "Row 1 of texts is None"),
        (["Hi.", "word " * 600], ValueError, "Row 1 of texts has 602 tokens.* 512"),
        ([("Hi.", "Hi")], ValueError, "one text a row"),
    ],
)
def test_bad_texts_to_score(texts, error, message):
    with pytest.raises(error, match=message):
        SentenceScorer(BERT).score_samples(texts)


@pytest.mark.parametrize(
    ("label", "method", "batch_size"),
    [
        ("causal_bos", "causal", 7),
        ("pll_original", "pll", "auto"),
        ("pll_within_word_l2r", "pll_l2r", 50),
    ],
)
def test_scores_match_minicons(reference, label, method, batch_size):
    published = pd.read_csv(reference / "blimp" / "scores.csv").query(
        "method == @label"
    )
    blimp = load_blimp(reference / "blimp").astype({"pairID": int})
    pairs = published[["UID", "pairID"]].merge(blimp)
    assert len(pairs) == len(published) > 0
    (name,) = set(published["model"])
    scored = score_pairs(SentenceScorer(name, method, batch_size=batch_size), pairs)
    columns = ["logp_good", "logp_bad"]
    np.testing.assert_allclose(scored[columns], published[columns], atol=1e-3, rtol=0)
