"""A decoder runs each shared prefix once, wherever that changes no result."""

from functools import cache
from itertools import chain

import numpy as np
import pytest
import torch
from architectures import small_model
from language_models import GPT2, assert_close, batches_run, calls_of, plain
from prefixes import check_prefixes, share_run, tokens_run, tree

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.datasets import make_relative_clauses
from sklearn_mlem.hf._packs import fill_packs, pack_inputs

TEXTS = tree()


def decoder(model_type, **settings):
    return small_model(model_type, "AutoModelForCausalLM", **settings)


@cache
def llama():
    return decoder("llama")


@pytest.mark.parametrize("seed", range(5))
def test_a_node_sees_exactly_its_own_prefix(seed):
    rng = np.random.default_rng(seed)
    texts = [tuple(rng.integers(3, size=rng.integers(1, 7))) for _ in range(60)]
    packs = list(fill_packs(dict(enumerate(texts)), 16, 9))
    assert sorted(i for pack in packs for i in pack.members) == list(range(60))
    rows = [[texts[i] for i in pack.members] for pack in packs]
    for pack, row in zip(packs, rows, strict=True):
        prefixes = {text[: k + 1] for text in row for k in range(len(text))}
        assert pack.size == len(prefixes) <= 16
        assert len(row) <= 9
    inputs, *places = pack_inputs(rows, torch.device("cpu"))
    for text, row, columns in zip(chain(*rows), *places, strict=True):
        path = columns[: len(text)].tolist()
        assert inputs["input_ids"][row, path].tolist() == list(text)
        assert inputs["position_ids"][row, path].tolist() == list(range(len(text)))
        for k, node in enumerate(path):
            (seen,) = torch.where(inputs["attention_mask"][row, 0, node] == 0)
            assert seen.tolist() == path[: k + 1]


@pytest.mark.parametrize(
    ("model_type", "settings", "shared"),
    [
        ("gpt2", {}, True),
        ("gpt2", {"n_positions": 40}, True),  # Packs must be narrower than usual.
        ("gpt_neox", {}, True),
        ("opt", {}, True),
        ("gemma2", {}, True),
        ("mixtral", {}, True),
        ("gpt_neo", {}, True),
        # Its window counts columns: no text reaches it, but a full pack does.
        ("gpt_neo", {"window_size": 127}, False),
        ("mistral", {"sliding_window": 12}, False),
        ("llama4_text", {"attention_chunk_size": 12}, False),
        ("bloom", {}, False),  # ALiBi, from the mask.
        ("mpt", {}, False),  # ALiBi, from the columns.
        ("mamba", {}, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"] * 2}, False),
        ("roberta", {"is_decoder": True}, False),  # Its positions start at 1.
    ],
)
def test_architectures(model_type, settings, shared):
    assert check_prefixes(decoder(model_type, **settings), TEXTS) == (shared, shared)


def test_a_window_stops_the_sharing_of_longer_texts_alone():
    model, long = decoder("mistral", sliding_window=40), tree(45, "f")
    assert check_prefixes(model, long) == (False, False)
    with tokens_run() as batches:
        HFActivationExtractor(model).transform(TEXTS + long)
    assert share_run(batches, long) > 1
    assert share_run(batches, TEXTS + long) < 0.75
    assert check_prefixes(llama(), long) == (True, True)


def test_a_long_text_does_not_rescale_the_positions_of_a_shorter_one():
    rope = {
        "rope_type": "longrope",
        "original_max_position_embeddings": 600,
        "short_factor": [1.0] * 4,
        "long_factor": [4.0] * 4,
        "factor": 4.0,
    }
    model = decoder("llama", rope_parameters=rope, num_hidden_layers=1)
    # One pack would hold both: 599 to 601 tokens.
    long = tree(597, "a")[:21]
    assert check_prefixes(model, long) == (False, False)
    assert check_prefixes(decoder("llama", num_hidden_layers=1), long) == (True, True)
    assert check_prefixes(model, TEXTS) == (True, True)


@pytest.mark.filterwarnings("ignore:pooling='first' takes the first token")
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"pooling": "last"}, False),
        ({"pooling": "first", "prepend_bos": True}, False),
        ({"pooling": "mean", "prepend_bos": True}, False),
        ({"pooling": "mean", "prepend_bos": False}, True),
        ({"pooling": "first", "prepend_bos": False}, True),
        ({"pooling": "last", "prepend_bos": True}, True),
        ({"site": "attention"}, False),
        ({"site": "mlp"}, True),
        ({"site": "neurons", "pooling": "mean"}, False),
        ({"site": "heads", "head": 1}, True),
        ({"untrained": True}, False),
    ],
)
def test_every_way_to_read(settings, words):
    rows = TEXTS
    if words:
        rows = [(t, a, b) for t in TEXTS for a, b in [(2, 5), (len(t) - 3, len(t))]]
    extractor = HFActivationExtractor(llama(), layer=2, **settings)
    with tokens_run() as batches:
        result = extractor.transform(rows)
    assert share_run(batches, TEXTS) < 0.2
    expected = extractor.set_params(batch_size=1).transform(rows[::7])
    assert_close(result[::7], expected, rtol=1e-5)


def test_the_cache_shares_across_lengths_and_stores_the_same(tmp_path):
    def fill(name, **settings):
        settings |= {"cache": tmp_path / name, "prepend_bos": False}
        extractor = HFActivationExtractor(llama(), **settings)
        with tokens_run() as batches:
            extractor.transform(TEXTS)
        files = sorted(file.name for file in (tmp_path / name).rglob("*.bin"))
        return share_run(batches, TEXTS), files, extractor.transform_layers(TEXTS)

    share, files, stored = fill("packs")
    whole, expected_files, expected = fill("alone", batch_size=1)
    prefixes = {text[:k] for text in TEXTS for k in range(1, len(text) + 1, 2)}
    assert share == len(prefixes) / len(" ".join(TEXTS).split())
    assert whole == 1
    assert files == expected_files
    assert_close(stored, expected, rtol=1e-5)


def test_batch_size_bounds_the_texts_in_a_pass():
    with tokens_run() as batches:
        HFActivationExtractor(llama(), batch_size=20).transform(TEXTS)
    assert len(batches) == 4
    assert share_run(batches, TEXTS) < 0.2


def test_texts_that_share_too_little_are_neither_packed_nor_checked(monkeypatch):
    monkeypatch.delattr("sklearn_mlem.hf._packs.pack_inputs")
    rng = np.random.default_rng(0)
    unrelated = [" ".join(rng.choice(list("abcdefghij"), 12)) for _ in range(200)]
    model = decoder("gpt2")
    for texts in (unrelated, TEXTS[:8]):
        with tokens_run() as batches:
            HFActivationExtractor(model, prepend_bos=True).transform(texts)
        assert sum(map(len, batches)) == len(texts)


def test_texts_that_share_and_texts_that_do_not_keep_their_order():
    rng = np.random.default_rng(0)
    unrelated = [" ".join(rng.choice(list("fghij"), n)) for n in range(20, 50, 2)]
    texts = rng.permutation(TEXTS + unrelated + TEXTS[:3]).tolist()
    assert check_prefixes(llama(), texts) == (True, True)


def test_a_hook_that_picks_a_column_gets_the_texts_as_they_are():
    model = decoder("gpt2")
    third = torch.tensor([2])
    model[0].transformer.h[1].mlp.register_forward_hook(
        lambda module, args, output: output.index_fill(1, third, 0)
    )
    assert check_prefixes(model, TEXTS) == (False, False)


def test_16_bits_are_too_coarse_for_the_check():
    with tokens_run() as batches:
        HFActivationExtractor(llama(), dtype="bfloat16").transform(TEXTS)
    assert share_run(batches, TEXTS) >= 1


def test_a_pass_over_packs_stops_at_the_layer():
    with calls_of(lambda module: type(module).__name__ == "LlamaMLP") as calls:
        HFActivationExtractor(llama(), layer=1).transform(TEXTS)
    assert len(calls) == 1


def test_gpt2_on_the_relative_clauses():
    texts = sorted(make_relative_clauses().sentences)[:80]
    extractor = HFActivationExtractor(plain(GPT2))
    with batches_run() as batches:
        result = extractor.transform_layers(texts)
    n_tokens = sum(map(len, plain(GPT2)[1](texts)["input_ids"]))
    assert sum(batch.numel() for batch in batches) < n_tokens / 2
    assert_close(result[::20], extractor.transform_layers(texts[::20]), rtol=1e-5)
