"""The token after which a causal model scores a text."""

import numpy as np
import pytest
from architectures import TEXTS, plain_scores, small_model, small_tokenizer

from sklearn_mlem.behavior import SentenceScorer
from sklearn_mlem.exceptions import InputError

IDS = {"<s>": 1, "</s>": 2, "<m>": 4, "<|endoftext|>": 5}


def gpt2(tokenizer, **settings):
    return small_model("gpt2", "AutoModelForCausalLM", **settings)[0], tokenizer


def assert_starts_with(model, *tokens, **settings):
    scorer = SentenceScorer(model, **settings).fit()
    assert scorer.start_token_ == "".join(tokens)
    expected = plain_scores(model, "causal", [IDS[token] for token in tokens])
    np.testing.assert_allclose(scorer.score_samples(TEXTS), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("template", "special", "tokens"),
    [
        ("$A", {}, ["<s>"]),
        ("$A", {"bos": None}, ["</s>"]),
        ("</s> $A", {}, ["</s>"]),  # XGLM
        ("<m> <s> $A", {}, ["<m>", "<s>"]),  # GLM
        ("<m> $A </s>", {"bos": None, "eos": None}, ["<m>"]),  # BERT's tokenizer
    ],
)
def test_the_tokenizers_own_prefix_comes_first(template, special, tokens):
    assert_starts_with(gpt2(small_tokenizer(template, **special)), *tokens)


def test_a_chat_model_gets_the_separator_of_documents_and_not_of_turns():
    tokenizer = small_tokenizer()
    tokenizer.chat_template = "{% for m in messages %}<s>{{m.content}}</s>{% endfor %}"
    assert_starts_with(gpt2(tokenizer), "<|endoftext|>")


def test_a_start_token_without_an_embedding_is_passed_over():
    tokenizer = small_tokenizer(bos="<new>")
    model = gpt2(tokenizer, vocab_size=tokenizer.bos_token_id)
    assert_starts_with(model, "</s>")
    with pytest.raises(InputError, match="has an embedding for"):
        SentenceScorer(model, start_token="<new>").fit()
    with pytest.raises(InputError, match=r"Row 0 .* '<new>', which has no embedding"):
        SentenceScorer(model).score_samples(["a <new>"])


def test_start_token_overrides():
    assert_starts_with(gpt2(small_tokenizer("<s> $A")), "</s>", start_token="</s>")


@pytest.mark.parametrize("token", ["a b", "", 1])
def test_start_token_must_be_one_token(token):
    with pytest.raises(InputError, match="start_token must be one token") as caught:
        SentenceScorer(gpt2(small_tokenizer()), start_token=token).fit()
    assert caught.value.parameter == "start_token"


def test_a_model_without_any_start_token():
    model = gpt2(small_tokenizer(bos=None, eos=None), vocab_size=4)
    model[0].config.bos_token_id = model[0].config.eos_token_id = None
    with pytest.raises(InputError, match="no token that begins or ends a text"):
        SentenceScorer(model).fit()


def test_a_masked_model_has_no_start_token():
    scorer = SentenceScorer(small_model("bert", "AutoModelForMaskedLM"))
    assert scorer.fit().start_token_ is None
    with pytest.raises(InputError, match="start_token is for method='causal'"):
        scorer.set_params(start_token="<s>").fit()
