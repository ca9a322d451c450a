"""Real models, and the slow and obvious way to run them: one text at a time."""

import traceback
from contextlib import contextmanager
from functools import cache, partial

import numpy as np
import torch
import transformers

from sklearn_mlem import HFActivationExtractor

BERT = "google-bert/bert-base-uncased"
ROBERTA = "FacebookAI/roberta-base"
GPT2 = "openai-community/gpt2"
T5 = "google/flan-t5-small"
# A BERT of 12 layers that is quick to run.
MINI = "sentence-transformers/all-MiniLM-L12-v2"

# An extractor that reads the tokenizer's own tokens, as the plain models below do.
as_tokenized = partial(HFActivationExtractor, prepend_bos=False)

FORTY_WORDS = (
    "When the old ferryman finally reached the northern shore, the passengers who had "
    "complained all morning about the cold and the price of the tickets stood up "
    "together, thanked him warmly, and walked slowly into the grey, unremarkable town."
)


@cache
def tokenizer(name):
    return transformers.AutoTokenizer.from_pretrained(name)


@cache
def plain(name, auto_class="AutoModel"):
    """The model and its tokenizer, as transformers loads them. Do not change them."""
    loader = getattr(transformers, auto_class)
    return loader.from_pretrained(name, dtype=torch.float32), tokenizer(name)


def tiny(model_type="bert", auto_class="AutoModel", seed=0, **settings):
    """Three layers of 16 units with random weights, and BERT's tokenizer."""
    sizes = {
        "vocab_size": 30522,
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "pad_token_id": 0,
    }
    config = transformers.AutoConfig.for_model(model_type, **sizes | settings)
    torch.manual_seed(seed)
    return getattr(transformers, auto_class).from_config(config).eval(), tokenizer(BERT)


def save(model, folder):
    for part in model:
        part.save_pretrained(folder)
    return folder


@torch.no_grad()
def hidden_states(model, text):
    """One text's states, (n_layers + 1, n_tokens, n_units)."""
    network, tokenizer = model
    if network.config.is_encoder_decoder:
        network = network.get_encoder()
    ids = tokenizer(text, return_tensors="pt")["input_ids"]
    return torch.cat(network(ids, output_hidden_states=True).hidden_states).numpy()


def pool(states, pooling):
    if pooling == "mean":
        return states.mean(axis=1)
    return states[:, -1 if pooling == "last" else 0]


def assert_close(actual, expected, rtol=1e-4):
    """Each vector, of one text at one layer, must be right relative to its length."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    error = np.linalg.norm(actual - expected, axis=-1)
    assert (error <= rtol * np.linalg.norm(expected, axis=-1)).all()


def probing():
    """Whether the model is being run on the few tokens that show how it behaves."""
    frames = traceback.walk_stack(None)
    return any(frame.f_code.co_name == "probe" for frame, _ in frames)


@contextmanager
def calls_of(accept):
    """Collect the first input of every torch module that `accept` picks."""
    inputs = []

    def record(module, args):
        if accept(module) and not probing():
            inputs.append(args[0])

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        yield inputs


def batches_run():
    """Collect the token ids of every batch that enters any model."""
    return calls_of(lambda m: getattr(m, "num_embeddings", 0) > 30_000)


def n_texts(batches):
    return sum(len(batch) for batch in batches)
