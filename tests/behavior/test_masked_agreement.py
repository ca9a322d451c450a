"""Agreement, read at a mask."""

import numpy as np
import pandas as pd
import pytest
import torch
from language_models import (
    BERT,
    GPT2,
    ROBERTA,
    batches_run,
    n_texts,
    plain,
    tiny,
    tokenizer,
)

from sklearn_mlem.behavior import masked_agreement, pair_accuracy
from sklearn_mlem.datasets import make_agreement_pairs

SCORES = ["logp_good", "logp_bad"]


def table(*pairs):
    return pd.DataFrame(pairs, columns=["sentence_good", "sentence_bad"])


@torch.no_grad()
def at_the_mask(name, template, forms):
    network, tokenizer = plain(name, "AutoModelForMaskedLM")
    ids = tokenizer(template.format(tokenizer.mask_token)).input_ids
    logits = network(torch.tensor([ids])).logits[0, ids.index(tokenizer.mask_token_id)]
    return logits.log_softmax(-1)[tokenizer.convert_tokens_to_ids(forms)].numpy()


@pytest.mark.parametrize(
    ("name", "verbs", "determiners"),
    [
        (ROBERTA, ["Ġlaughs", "Ġlaugh"], ["This", "These"]),
        (BERT, ["laughs", "laugh"], ["this", "these"]),
    ],
)
def test_both_forms_are_read_at_one_mask(name, verbs, determiners):
    pairs = table(
        ("The boy near the cars laughs.", "The boy near the cars laugh."),
        ("This dog sleeps", "These dog sleeps"),
        ("The boy near the cars laugh.", "The boy near the cars laughs."),
    )
    expected = [
        at_the_mask(name, "The boy near the cars {}.", verbs),
        at_the_mask(name, "{} dog sleeps.", determiners),
    ]
    expected.append(expected[0][::-1])
    with batches_run() as batches:
        scored = masked_agreement(name, pairs)
    assert n_texts(batches) == 2
    np.testing.assert_allclose(scored[SCORES], expected, atol=1e-3)
    assert scored["correct"].tolist() == [good > bad for good, bad in expected]


def test_the_full_stop_can_be_left_out():
    scored = masked_agreement(BERT, table(("He sings", "He sing")), full_stop=False)
    expected = at_the_mask(BERT, "He {}", ["sings", "sing"])
    np.testing.assert_allclose(scored[SCORES], [expected], atol=1e-3)


def test_pairs_that_cannot_be_scored_are_kept_and_counted():
    cases = {
        ("He swims.", "He swim."): "not_single_token",
        ("They swim.", "They swims."): "not_single_token",
        ("He sings.", "He sing."): "kept",
        ("A ☃ melts.", "A man melts."): "not_single_token",
        ("He sings.", "Him sing."): "not_one_word",
        ("He sings.", "He do sing."): "not_one_word",
        ("He sings.", "He sings."): "not_one_word",
    }
    pairs = table(*cases).set_axis([9] * len(cases))
    model = tiny(auto_class="AutoModelForMaskedLM")
    scored = masked_agreement(model, pairs)
    assert scored["status"].tolist() == list(cases.values())
    left_out = [status != "kept" for status in cases.values()]
    for column in (*SCORES, "correct"):
        assert scored[column].isna().tolist() == left_out
    assert pair_accuracy(scored).loc[0, ["n_pairs", "n_left_out"]].tolist() == [1, 6]
    assert pair_accuracy(masked_agreement(model, pairs[:2]))["accuracy"].isna().all()


def test_every_generated_pair_can_be_scored_by_bert():
    model = tiny(auto_class="AutoModelForMaskedLM", num_hidden_layers=1)
    assert model[1] is tokenizer(BERT)
    scored = masked_agreement(model, make_agreement_pairs())
    accuracy = pair_accuracy(scored, by="condition")
    assert len(accuracy) == 13
    assert not accuracy["n_left_out"].any()


def test_errors_name_the_row_and_the_column():
    pairs = table(("He sings.", "He sing."), ("He sings.", "word " * 600))
    with pytest.raises(ValueError, match="Row 1 of sentence_bad has 603 tokens"):
        masked_agreement(BERT, pairs)
    with pytest.raises(ValueError, match="needs a masked language model"):
        masked_agreement(GPT2, pairs)


def test_goldbergs_table(reference):
    published = pd.read_csv(reference / "agreement" / "bert-base-uncased.csv")
    scored = masked_agreement(BERT, published.drop(columns=[*SCORES, "status"]))
    np.testing.assert_allclose(scored[SCORES], published[SCORES], atol=1e-3, rtol=0)
    accuracy = pair_accuracy(scored, by="condition").round(2)
    assert accuracy[["accuracy", "n_pairs", "n_left_out"]].to_numpy().tolist() == [
        [1.00, 120, 20],
        [0.94, 280, 0],
    ]


def test_chinese_and_japanese_are_compared_at_the_token_that_differs():
    # BERT's vocabulary has these characters.
    pairs = table(
        ("我有三本", "我有三人"),
        ("私は日本の人。", "私は日本と人。"),
        ("我有三本。", "我有五人。"),
    )
    scored = masked_agreement(BERT, pairs.iloc[[0, 2]])
    assert scored["status"].tolist() == ["kept", "not_single_token"]
    expected = at_the_mask(BERT, "我有三{}。", ["本", "人"])
    np.testing.assert_allclose(scored[SCORES].iloc[0], expected, atol=1e-3)
    scored = masked_agreement(BERT, pairs.iloc[[1]])
    expected = at_the_mask(BERT, "私は日本{}人。", ["の", "と"])
    np.testing.assert_allclose(scored[SCORES].iloc[0], expected, atol=1e-3)
