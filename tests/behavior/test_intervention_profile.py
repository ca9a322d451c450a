"""Interventions against plain hooks, planted truths and GPT-2's known results."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from architectures import small_model
from language_models import GPT2, plain, tiny
from plain_hooks import Hooked, plain_steps
from planted_use import planted
from transformers import BertTokenizer

from sklearn_mlem import HFActivationExtractor, MLEMRegressor
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.behavior import (
    SentenceScorer,
    intervention_profile,
    masked_agreement,
    score_pairs,
)
from sklearn_mlem.exceptions import InputError, InputWarning
from sklearn_mlem.hf import _packs

# Random models of 16 units have few large ones, which does not matter here.
pytestmark = pytest.mark.filterwarnings("ignore:Five units hold")

NOUNS = ["doctor", "pilot", "king", "farmer", "nurse", "fireman", "ferryman", "kingpin"]
# So a noun has one to three tokens.
TOKENS = (
    "[PAD] [UNK] [CLS] [SEP] [MASK] . the near is are sing sings doctor doctors pilot "
    "king farmer nurse fire ferry ##man ##pin ##s"
)
NUMBERS = ["subject_number", "attractor_number"]
WORDS = ["subject", "attractor"]
HEADS = {"bert": "MaskedLM", "gpt_neox": "CausalLM", "llama": "CausalLM"}


def make_pairs():
    rows = []
    for k, first, second in product(range(len(NOUNS)), (0, 1), (0, 1)):
        subject, attractor = NOUNS[k] + "s" * first, NOUNS[k - 3] + "s" * second
        verbs = ("is", "are") if k % 2 else ("sings", "sing")
        good, bad = verbs[::-1] if first else verbs
        texts = (f"The {subject} near the {attractor} {v}." for v in (good, bad))
        numbers = (("singular", "plural")[own] for own in (first, second))
        rows.append((*texts, subject, attractor, NOUNS[k], *numbers))
    names = ["sentence_good", "sentence_bad", *WORDS, "item", *NUMBERS]
    return pd.DataFrame(rows, columns=names)


PAIRS = make_pairs()


def lively(family, **settings):
    head = f"AutoModelFor{HEADS[family]}"
    tokens = TOKENS.split()
    network, _ = tiny(family, head, vocab_size=len(tokens), **settings)
    for weight in network.parameters():  # or attention is flat, and effects are tiny
        weight.data += 0.3 * torch.randn_like(weight)
    return network, BertTokenizer({token: k for k, token in enumerate(tokens)})


@pytest.fixture(scope="module")
def models():
    return {family: lively(family) for family in HEADS}


def profile(model, pairs=PAIRS, feature=NUMBERS[0], at=WORDS, **settings):
    settings = {"groups": "item", "random_state": 0} | settings
    return intervention_profile(model, pairs, feature, at, **settings)


def assert_as_hooks(table, model, pairs, features, site="hidden", kind="swap"):
    before = Hooked(model, "hidden", 0).margins(pairs, "subject")
    np.testing.assert_allclose(table["margin_before"], before.mean(), atol=1e-5)
    assert table["effect"].abs().max() > 2e-3
    for row in table.itertuples():
        hooked = Hooked(model, site, row.layer, getattr(row, "head", None))
        _, y = hooked.run(pairs["sentence_good"], pairs[row.word])
        after = hooked.margins(pairs, row.word, plain_steps(y, pairs, features, kind))
        assert row.effect == pytest.approx((before - after).mean(), abs=1e-5)
        assert row.accuracy == (after > 0).mean()


@pytest.mark.parametrize("family", HEADS)
@pytest.mark.parametrize("site", ["hidden", "attention", "mlp", "neurons", "heads"])
def test_each_site_agrees_with_plain_hooks(models, family, site):
    layers = {"hidden": [0, 2, 3], "heads": [2]}.get(site, [2, 3])
    table = profile(models[family], features=NUMBERS, site=site, layers=layers)
    assert len(table) == 2 * len(layers) * (2 if site == "heads" else 1)
    assert_as_hooks(table, models[family], PAIRS, NUMBERS, site)


def test_packs_agree_with_plain_hooks(monkeypatch):
    # Packs repay only a model whose attention is a small part of its work.
    model, packed = lively("llama", hidden_size=64), []
    pack_inputs = _packs.pack_inputs
    monkeypatch.setattr(
        _packs, "pack_inputs", lambda *a: packed.append(a[0]) or pack_inputs(*a)
    )
    table = profile(model, layers=[1])
    assert max(max(text) for packs in packed for text in packs[0]) > len(
        model[1]
    )  # an edit
    assert_as_hooks(table, model, PAIRS, NUMBERS[:1])


@pytest.mark.parametrize(
    ("values", "asked", "taken"),
    [
        (["a", "b", "a", "b"], "erase", "erase"),
        ([3, 3, 5, 5], "swap", "swap"),
        (["a", "b", "c", "c"], "swap", "erase"),
        ([0.5, 1.0, 2.0, 7.0], "swap", "erase"),
    ],
)
def test_kinds_of_feature(models, values, asked, taken):
    pairs = PAIRS.assign(x=values * len(NOUNS))
    table = profile(models["llama"], pairs, "x", kind=asked, layers=[1])
    assert table.attrs["choices"]["kind"] == taken
    assert_as_hooks(table, models["llama"], pairs, ["x"], kind=taken)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_a_step_of_zero_gives_the_scorers_own_scores(models, family):
    # In the embeddings, and in a decoder, the subject knows nothing of the attractor.
    model, layers = models[family], [0] if family == "bert" else None
    table = profile(model, PAIRS, NUMBERS[1], features=NUMBERS, layers=layers)
    if family == "bert":
        scored = masked_agreement(model, PAIRS)
    else:
        scored = score_pairs(SentenceScorer(model), PAIRS)
    table = table[table["word"] == "subject"]
    margin = (scored["logp_good"] - scored["logp_bad"]).mean()
    np.testing.assert_allclose(table["margin_before"], margin, atol=1e-5)
    for name in "accuracy", "accuracy_before":
        assert (table[name] == scored["correct"].mean()).all()
    assert (table[["effect", "control", "ci_low", "ci_high"]] == 0).all(axis=None)
    assert (table["pvalue"] == 1).all()


def test_the_importance_is_that_of_layer_profile(models):
    table = profile(models["llama"], features=NUMBERS)
    responses = HFActivationExtractor(models["llama"]).transform_layers(
        PAIRS["sentence_good"], words=PAIRS[WORDS]
    )
    expected = layer_profile(
        PAIRS[NUMBERS], responses, groups=PAIRS["item"], random_state=0
    ).query("feature == 'subject_number'")
    assert list(zip(table["layer"], table["word"], strict=True)) == list(responses)
    np.testing.assert_allclose(table["importance"], expected["importance"], atol=1e-4)
    assert table["represented"].tolist() == expected["significant"].tolist()


@pytest.mark.parametrize("vectors", [[[0], [1]], [[0, 1], [1, 0]]])
def test_the_steps_do_not_depend_on_the_estimator(models, vectors):
    vectors = pd.DataFrame(vectors, index=["singular", "plural"])
    estimator = MLEMRegressor(feature_vectors={NUMBERS[0]: vectors})
    table = profile(models["llama"], estimator=estimator, layers=[1])
    assert_as_hooks(table, models["llama"], PAIRS, NUMBERS[:1])


def test_a_category_that_no_pair_has_is_no_level(models):
    number = pd.Categorical(PAIRS[NUMBERS[0]], ["dual", "plural", "singular"])
    table = profile(models["llama"], PAIRS.assign(subject_number=number), layers=[1])
    assert_as_hooks(table, models["llama"], PAIRS, NUMBERS[:1])


def test_pairs_that_begin_alike_are_a_group(models):
    table, expected = (
        profile(models["llama"], features=NUMBERS, groups=groups, layers=[2])
        for groups in (None, PAIRS.index // 2)
    )
    pd.testing.assert_frame_equal(table, expected)
    assert table.attrs["choices"]["copies_as_groups"]


def test_the_users_model_is_left_as_it_is(models):
    profile(models["llama"], layers=[1])
    assert not any("forward" in vars(part) for part in models["llama"][0].modules())


def test_a_feature_that_is_represented_but_unused_is_rarely_flagged():
    # The noise in a weak direction has an effect, which flips of groups alone flag.
    tables = [planted(seed, represented=0.5, used=0) for seed in range(30)]
    table = pd.concat(tables)
    assert table["represented"].mean() > 0.9
    assert (table["pvalue"] < 0.05).mean() <= 0.1


def test_a_planted_use_is_found_and_measured():
    table = planted(0, represented=2, used=0.5)
    assert table["significant"].all()
    # The swap moves the unit by 4, and each unit of it is worth 0.5 nats.
    assert (table["ci_low"] < 2).all()
    assert (table["ci_high"] > 2).all()
    assert (table["ci_high"] - table["ci_low"] < 2).all()


def test_four_groups_cannot_give_a_pvalue_under_a_sixteenth():
    with pytest.warns(InputWarning, match="With 4 groups"):
        table = planted(0, represented=20, used=0.5, n_groups=4)
    assert table["pvalue"].tolist() == [1 / 16]
    assert table["significant"].isna().all()


def test_gpt2_has_its_known_effects(reference):
    # benchmarks/interventions.py --reference has the whole map, for both kinds.
    pairs = pd.read_csv(reference / "attractors" / "pairs.csv")
    gpt2 = partial(
        profile, plain(GPT2, "AutoModelForCausalLM"), pairs, features=NUMBERS
    )
    early, late = gpt2(at="subject", layers=[2]), gpt2(at=WORDS, layers=[11])
    erased = gpt2(at="preposition", layers=[6], kind="erase")
    table = pd.concat([early, late, erased])
    np.testing.assert_allclose(table["effect"], [5.57, 0.16, 5.63, 1.04], 0.02, 0.005)
    np.testing.assert_allclose(table["accuracy"][:3], [0.02, 0.98, 0.07], atol=0.01)
    assert table["margin_before"].round(2).eq(2.81).all()
    assert table["accuracy_before"].round(2).eq(0.98).all()
    assert table["control"].abs().max() < table["effect"].max() / 10
    assert table["significant"].all()
    # The subject represents number far more than the attractor, and is used far less.
    assert late["importance"][0] > 10 * late["importance"][1]


@pytest.mark.parametrize(
    ("family", "head", "reason"),
    [
        ("albert", "MaskedLM", "no block for each layer"),
        ("gemma4_text", "CausalLM", "more than the states"),  # it embeds in each layer
        ("xlm", "MaskedLM", "more than the states"),  # its stream goes round its blocks
    ],
)
def test_a_model_that_cannot_be_edited_is_refused_by_name(family, head, reason):
    model = small_model(family, f"AutoModelFor{head}")
    rows = [
        (f"{w} {a} {b} !", f"{w} {a} {c} !", a, w, a)
        for w in "abcdefgh"
        for a, b, c in ("xyz", "wzy")
    ]
    pairs = pd.DataFrame(
        rows, columns=["sentence_good", "sentence_bad", "x", "item", "at"]
    )
    model[1].add_tokens("!")
    with pytest.raises(InputError, match=reason) as error:
        profile(model, pairs, "x", "at")
    assert f"({family})" in str(error.value)


def test_pairs_without_a_mask_are_left_out(models):
    pairs = pd.concat([PAIRS[:1].replace("sings", "pilots", regex=True), PAIRS])
    with pytest.warns(InputWarning, match="1 of the 33 pairs"):
        table = profile(models["bert"], pairs, layers=[1])
    pd.testing.assert_frame_equal(table, profile(models["bert"], layers=[1]))
    with pytest.raises(InputError, match="Choose a causal model"):
        profile(models["bert"], pairs[:1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"at": "verb"}, "at must name columns"),
        ({"at": []}, "at must name columns"),
        ({"feature": NUMBERS}, "feature must name columns"),
        ({"groups": "items"}, "groups must name columns"),
        ({"kind": "ablate"}, "kind must be"),
        ({"site": "head"}, "site must be"),
        ({"layers": [4]}, "layer must be"),
        ({"pairs": PAIRS.assign(subject=None)}, "Row 0 of pairs has no 'subject'"),
        ({"pairs": PAIRS[:1].assign(subject="sings")}, "Row 0 of sentence_bad"),
        ({"pairs": PAIRS[:1].assign(subject=[(28, 31)])}, "not the same tokens"),
        ({"pairs": PAIRS.replace({NUMBERS[0]: {"plural": "singular"}})}, "constant"),
        ({"pairs": PAIRS.assign(subject_number=["a", "b", "a", None] * 8)}, "missing"),
        ({"pairs": PAIRS.assign(x=PAIRS[NUMBERS[0]]), "features": ["x"]}, "follows"),
    ],
)
def test_bad_input_is_refused(models, settings, message):
    with pytest.raises(InputError, match=message):
        profile(models["llama"], **settings)
