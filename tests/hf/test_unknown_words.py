"""Words that a tokenizer does not know are counted, and too many are refused."""

import pytest
from architectures import small_model
from language_models import GPT2, T5, tiny, tokenizer

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.behavior import SentenceScorer
from sklearn_mlem.exceptions import InputError, InputWarning

NINE = "The old dog sleeps on the very warm floor"


def test_over_a_tenth_is_refused():
    message = r"reads 2 of the 11 words \(18.2%\) as \[UNK\].*xlm-roberta-base"
    with pytest.raises(InputError, match=message) as caught:
        HFActivationExtractor(tiny()).fit([f"{NINE}.", "貓睡"])
    assert caught.value.parameter == "model"


def test_a_tenth_is_reported():
    with pytest.warns(InputWarning, match=r"1 of the 10 words .* first is in '貓!'"):
        HFActivationExtractor(tiny()).fit([NINE, "貓!"])


def test_chosen_words_are_the_ones_that_count():
    extractor, text = HFActivationExtractor(tiny()), f"{NINE} {NINE} 貓睡 我貓"
    extractor.fit(
        [(text, "dog", 0), (text, "我貓", 0)]
    )  # BERT knows the first character.
    with pytest.raises(InputError, match="1 of the 2 words"):
        extractor.fit([(text, "dog", 0), (text, "貓睡", 0)])


def test_a_bare_space_does_not_make_a_word_known():
    model = tiny(vocab_size=32_128)[0], tokenizer(T5)
    with pytest.raises(InputError, match="2 of the 3 words"):
        HFActivationExtractor(model).fit(["貓睡, 猫. dog"])


def test_a_token_that_is_spelled_out_is_not_an_unknown_word():
    model = tiny("gpt2", vocab_size=50_257)[0], tokenizer(GPT2)
    assert HFActivationExtractor(model).transform(["Hi<|endoftext|>"]).shape == (1, 16)


def test_such_texts_are_not_scored_either():
    scorer = SentenceScorer(small_model("gpt2", "AutoModelForCausalLM"))
    with pytest.raises(InputError, match="1 of the 3 words"):
        scorer.score_samples(["a b cat"])
