"""What the configuration and the tokenizer say about a text model, and its input.

These are claims that cost no weights. `_probe` checks them when the model runs.
"""

import json
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from itertools import compress, groupby
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import huggingface_hub
import torch
import transformers
from huggingface_hub import errors as hub_errors

from .._checks import warn
from ..exceptions import InputError
from ._checkpoint import Checkpoint, kind_of_model, model_error, wrong_model
from ._inputs import RowError, Span, Tokens

_TOKENIZER_FILE = re.compile(r"tokenizer|vocab|\.model$")
# The family that has each head, and an example.
_HEADS = {
    "causal": ("decoder", "openai-community/gpt2"),
    "masked": ("encoder", "google-bert/bert-base-uncased"),
    "seq2seq": ("encoder-decoder", "google/flan-t5-small"),
}
# The automatic classes that load each head, and their lists of architectures.
_TASKS = {
    "causal": {"CausalLM": "CAUSAL_LM", "ImageTextToText": "IMAGE_TEXT_TO_TEXT"},
    "masked": {"MaskedLM": "MASKED_LM"},
    "seq2seq": {"Seq2SeqLM": "SEQ_TO_SEQ_CAUSAL_LM"},
}
_LIMITS = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")
# The share of words that may be unknown to a tokenizer.
_MAX_UNKNOWN = 0.1
_MULTILINGUAL = "a multilingual one such as 'FacebookAI/xlm-roberta-base'"
# A tokenizer keeps its truncation as state, and clones in threads share a tokenizer.
_tokenizer_lock = threading.Lock()


class TextCheckpoint(Checkpoint):
    """A text model, or the part of a larger model that reads text."""

    PREPROCESSOR = ("tokenizer", "PreTrainedTokenizerBase")

    @classmethod
    def check_kind(cls, name: str, config: Any) -> None:
        """Refuse a model without a vocabulary."""
        if not hasattr(_text_config(config), "vocab_size"):
            raise wrong_model(name, config, "text")

    @classmethod
    def read_preprocessor(cls, name: str, config: Any, options: dict) -> Any:
        """Load the tokenizer."""
        tokenizer = None
        if options["revision"] or any(
            _TOKENIZER_FILE.search(file.name) for file in Path(name).iterdir()
        ):
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase) or (
            # Without its files, transformers makes up a tokenizer that knows no words.
            len(tokenizer) <= len(tokenizer.all_special_ids) + 1
        ):
            if kind_of_model(config) == "sounds":
                raise wrong_model(name, config, "text")
            problem = "has no tokenizer. Give a text model, or save one beside it."
            raise model_error(name, problem)
        return tokenizer

    def model_class(self, head: str) -> Any:
        """The class that loads the model with this head, or with "none"."""
        if head != "none":
            task = self._task(head) or next(iter(_TASKS[head]))
            return getattr(transformers, f"AutoModelFor{task}")
        saved = (self.config.architectures or [""])[0]
        if self.loaded is not None:
            saved = type(self.loaded).__name__
        # AutoModel would give a saved encoder a decoder again, and does not find the
        # weights of every model that has a language model inside.
        nested = self.text_config is not self.config and self._task("causal")
        listed = type(self.config) in transformers.MODEL_MAPPING
        known = listed or self.trust_remote_code
        if saved.endswith("EncoderModel") or nested or not known:
            return getattr(transformers, saved, transformers.AutoModel)
        return transformers.AutoModel

    def trunk(self, model: Any) -> Any:
        """The encoder of an encoder-decoder, the text tower, or the base model."""
        seq2seq = model.config.is_encoder_decoder
        trunk = model.get_encoder() if seq2seq else model.base_model
        if self.text_config is not self.config:
            towers = (
                module
                for module in trunk.modules()
                if type(getattr(module, "config", None)) is type(self.text_config)
            )
            model = next(towers, trunk)
            trunk = getattr(model, "base_model", model)
        if hasattr(trunk, "generate"):  # Llama 4 misnames its base model.
            bare = (m for m in trunk.children() if hasattr(m, "base_model"))
            trunk = next(bare, trunk)
        # A model of speech has a tokenizer too, for what it writes.
        if getattr(model, "main_input_name", "input_ids") != "input_ids":
            raise wrong_model(self.name, self.config, "text")
        return trunk

    @property
    def tokenizer(self) -> Any:
        """The preprocessor."""
        return self.preprocessor

    @cached_property
    def text_config(self) -> Any:
        """The configuration of the part that reads text."""
        return _text_config(self.config)

    @cached_property
    def family(self) -> str:
        """One of "encoder", "decoder" and "encoder-decoder"."""
        config, text = self.config, self.text_config
        if config.is_encoder_decoder:
            return "encoder-decoder"
        if (
            getattr(text, "is_causal", None) is False
            or getattr(text, "use_bidirectional_attention", None) in (True, "all")
            or getattr(text, "attn_type", None) == "bi"
        ):
            return "encoder"
        # BERT has both heads, and is causal only when configured as a decoder.
        if type(text) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
            causal = any(getattr(text, key, False) for key in ("is_decoder", "causal"))
        else:
            causal = (
                type(text) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
                or self._task("causal") is not None
                or any(n.endswith("ForCausalLM") for n in config.architectures or ())
            )
        return "decoder" if causal else "encoder"

    @property
    def n_layers(self) -> int:
        """The number of blocks; of the encoder's, in an encoder-decoder."""
        return self.size("num_hidden_layers")

    @property
    def n_units(self) -> int:
        """The width of a hidden state."""
        return self.size("hidden_size")

    @property
    def n_embeddings(self) -> int:
        """The number of token ids that the model can read."""
        return getattr(self.text_config, "vocab_size", None) or len(self.tokenizer)

    @property
    def branch_scale(self) -> float:
        """The factor by which Granite shrinks what a block adds to the stream."""
        return getattr(self.text_config, "residual_multiplier", None) or 1

    def size(self, name: str) -> int:
        """One of the configuration's numbers, which a few models lack."""
        size = getattr(self.text_config, name, None)
        if not isinstance(size, int):
            problem = f"is not one stack of like layers: it states no single {name}."
            raise model_error(self.name, problem)
        return size

    @property
    def stated_limit(self) -> int | None:
        """The number of positions that the configuration states, if any."""
        stated = (getattr(self.text_config, name, None) for name in _LIMITS)
        return next(filter(None, stated), None)

    def limit(self, n_tokens: int) -> int | None:
        """The most tokens that a text may have, if `n_tokens` is too many."""
        positions = self.stated_limit
        # RoBERTa's kin number their positions from just after the padding token's id.
        # The skeleton tells, and is built only for a text that comes this close.
        pad = getattr(self.text_config, "pad_token_id", None) or 1
        if positions and pad < positions < n_tokens + pad + 1:
            for name, module in self.skeleton.named_modules():
                offset = getattr(module, "padding_idx", None)
                if name.endswith("position_embeddings") and offset is not None:
                    positions = min(positions, len(module.weight) - offset - 1)
                    break
        # "No limit" is written as -1 by some models and as 1e30 by tokenizers.
        limits = (positions, self.tokenizer.model_max_length)
        return min((int(n) for n in limits if n and 0 < n < n_tokens), default=None)

    @cached_property
    def prefix(self) -> tuple[int, ...]:
        """The tokens that the tokenizer itself puts before a text."""
        encoded = self._encode(["a"])
        added = encoded["special_tokens_mask"][0]
        return tuple(encoded["input_ids"][0][: added.index(0) if 0 in added else 0])

    def start_ids(self, token: str | None = None) -> tuple[int, ...]:
        """What a causal model reads before a text: `token`, or what it is used to."""
        if token is None and not self.usual_start:
            raise InputError(
                f"model {self.name!r} has no token that begins or ends a text. Set "
                "the tokenizer's bos_token to one that the model has an embedding "
                "for or, to score sentences, give a start_token.",
                parameter="start_token",
            )
        if token is None:
            return self.usual_start
        known = isinstance(token, str) and token in self.tokenizer.get_vocab()
        index = self.tokenizer.convert_tokens_to_ids(token) if known else -1
        if not 0 <= index < self.n_embeddings:
            raise InputError(
                f"start_token must be one token that {self.name} has an embedding "
                f"for, such as '<|endoftext|>' in GPT-2; got {token!r}.",
                parameter="start_token",
            )
        return (index,)

    def spell(self, ids: tuple[int, ...]) -> str:
        """The tokens as the vocabulary writes them."""
        return "".join(self.tokenizer.convert_ids_to_tokens(list(ids)))

    @cached_property
    def usual_start(self) -> tuple[int, ...]:
        """What came before a text in training, or nothing if that is not known."""
        if self.prefix and max(self.prefix) < self.n_embeddings:
            return self.prefix
        # Without a prefix, texts began after the token that separates documents.
        tokenizer = self.tokenizer
        added = tokenizer.get_added_vocab()
        stated = (getattr(self.text_config, f"{k}os_token_id", None) for k in "be")
        candidates = [
            index
            for index in (
                tokenizer.bos_token_id,
                tokenizer.eos_token_id,
                added.get("<|endoftext|>"),
                *(index for index in stated if index in added.values()),
            )
            if index is not None and index < self.n_embeddings
        ]
        if not candidates:
            return ()
        # A chat model may give those names to the marks that recur at every turn.
        chat = ""
        turns = [{"role": role, "content": "a"} for role in ("user", "assistant") * 2]
        with suppress(Exception):  # there is no template, or it wants other turns
            chat = tokenizer.apply_chat_template(turns, tokenize=False)
        return (min(candidates, key=lambda i: chat.count(self.spell((i,))) > 1),)

    @cached_property
    def stated_pooling(self) -> str | None:
        """The pooling that a sentence-transformers checkpoint was trained with."""
        name, commit = self.name, self.revision
        if self.loaded is not None:
            name = self.loaded.name_or_path
            commit = getattr(self.config, "_commit_hash", None)
        path = _pooling_file(name, commit) if name else None
        if path is None or not path.is_file():
            return None
        settings = json.loads(path.read_bytes())
        modes = settings.get("pooling_mode") or [
            re.sub("pooling_mode_|_tokens?$", "", key)
            for key, chosen in settings.items()
            if key.startswith("pooling_mode_") and chosen
        ]
        mode = modes if isinstance(modes, str) else " and ".join(modes)
        return mode.replace("lasttoken", "last")

    def require_head(self, head: str, purpose: str, name: str = "model") -> None:
        """Refuse a model that is not a "causal", "masked" or "seq2seq" one."""
        family, example = _HEADS[head]
        task = self._task(head)
        # The lists of transformers lack models with their own code, and some parts.
        own_code = not type(self.config).__module__.startswith("transformers.")
        named = type(self.loaded).__name__.endswith(tuple(_TASKS[head]))
        fits = self.family == family and (task is not None or own_code or named)
        if head == "masked":
            fits &= self.tokenizer.mask_token_id is not None
        if not fits:
            raise InputError(
                f"{purpose} needs a {head} language model, such as {example!r}; "
                f"{name} is {self.name!r}.",
                parameter=name,
            )
        expected = [
            mapping[type(self.config)]
            for mapping in map(_mapping, _TASKS[head].values())
            if self.loaded is not None and type(self.config) in mapping
        ]
        if expected and not isinstance(self.loaded, tuple(expected)):
            raise InputError(
                f"{purpose} needs a language-model head, and {name} is a "
                f"{type(self.loaded).__name__}. Load it as {expected[0].__name__}.",
                parameter=name,
            )

    def require_offsets(self, purpose: str) -> None:
        """Refuse a tokenizer that cannot say where its tokens lie in the text."""
        if not self.tokenizer.is_fast:
            problem = f"has no fast tokenizer. {purpose} needs its character offsets."
            raise model_error(self.name, problem)

    def _task(self, head: str) -> str | None:
        tasks = _TASKS[head].items()
        return next((t for t, key in tasks if type(self.config) in _mapping(key)), None)

    def tokenize(
        self,
        texts: Sequence[str],
        *,
        name: str = "texts",
        special_tokens: bool = True,
        truncate: bool = False,
        remedy: str = "Shorten it.",
        reserve: int = 0,
    ) -> list[Tokens]:
        """Tokenise each text, refusing one that is empty or too long.

        `reserve` is the number of tokens that the caller will add.
        """
        fast = self.tokenizer.is_fast
        encoded = self._encode(texts, special_tokens)
        lengths = [len(ids) + reserve for ids in encoded["input_ids"]]
        limit = self.limit(max(lengths))
        if truncate and limit is not None:
            encoded = self._encode(texts, special_tokens, limit - reserve)
        n_embeddings = self.n_embeddings
        result = []
        for row, ids in enumerate(encoded["input_ids"]):
            cut = limit is not None and lengths[row] > limit
            if cut and not truncate:
                raise RowError(
                    row,
                    name,
                    f"has {lengths[row]} tokens, and the limit of {self.name} is "
                    f"{limit}. {remedy}",
                    "truncate" if "truncate" in remedy else None,
                )
            in_text = tuple(not added for added in encoded["special_tokens_mask"][row])
            if not any(in_text):
                raise RowError(
                    row,
                    name,
                    f"is {brief(texts[row])}, which is empty to the tokenizer of "
                    f"{self.name}. Remove it or fill it in.",
                )
            if max(ids) >= n_embeddings:
                token = self.spell((max(ids),))
                problem = f"has the token {token!r}, which has no embedding in"
                raise RowError(row, name, f"{problem} {self.name}.", "model")
            types = encoded.get("token_type_ids")
            result.append(
                Tokens(
                    tuple(ids),
                    tuple(types[row]) if types else (0,) * len(ids),
                    in_text,
                    tuple(encoded["offset_mapping"][row]) if fast else (),
                    tuple(encoded.word_ids(row)) if fast else (),
                    cut,
                )
            )
        return result

    def check_known(
        self,
        texts: Sequence[str],
        tokenized: Sequence[Tokens],
        spans: Sequence[Span] | None = None,
    ) -> None:
        """Refuse texts, or the words chosen in them, that the model cannot read.

        All the words that a tokenizer does not know look alike to its model.
        """
        unknown, mark = self.tokenizer.unk_token_id, self.tokenizer.unk_token
        if not any(unknown in compress(t.ids, t.in_text) for t in tokenized):
            return
        # Bare spaces and punctuation say nothing of which word it is.
        tells = cache(lambda i: i == unknown or any(map(str.isalnum, self.spell((i,)))))
        n_words, rows = 0, []
        for row, tokens in enumerate(tokenized):
            own = compress(range(len(tokens.ids)), tokens.in_text)
            word_of = tokens.words.__getitem__ if tokens.words else None
            words = [list(word) for _, word in groupby(own, word_of)]
            for word in words if spans is None else [tokens.overlapping(spans[row])]:
                ids = set(filter(tells, (tokens.ids[i] for i in word)))
                n_words += bool(ids) or spans is not None
                # A text may spell the token out, as GPT-2's end of a text.
                if ids == {unknown} and mark not in texts[row]:
                    rows.append(row)
        if not rows:
            return
        message = (
            f"{self.name} reads {len(rows):,} of the {n_words:,} words "
            f"({len(rows) / n_words:.1%}) as {mark}, and cannot tell them apart. "
            f"The first is in {brief(texts[rows[0]])}."
        )
        if len(rows) > _MAX_UNKNOWN * n_words:
            remedy = f"Choose a model of their language, or {_MULTILINGUAL}."
            raise InputError(f"{message} {remedy}", parameter="model")
        remedy = "If they matter, respell them or choose another model."
        warn(f"{message} {remedy}", "model")

    def _encode(
        self, texts: Sequence[str], special: bool = True, limit: int | None = None
    ) -> Any:
        with _tokenizer_lock:
            return self.tokenizer(
                list(texts),
                add_special_tokens=special,
                truncation=limit is not None,
                max_length=limit,
                return_attention_mask=False,
                return_special_tokens_mask=True,
                return_offsets_mapping=self.tokenizer.is_fast,
                verbose=False,
            )

    def pad(
        self, texts: Sequence[Tokens], device: torch.device, width: int | None = None
    ) -> dict:
        """The model's arguments, padded on the right so that no position shifts."""
        size = width or max(len(text.ids) for text in texts)

        def stack(rows: list[tuple[int, ...]], filler: int) -> torch.Tensor:
            padded = [row + (filler,) * (size - len(row)) for row in rows]
            return torch.tensor(padded, device=device)

        # The mask comes from the lengths: the filler may also be a token of the text. A
        # padding token that was added to the tokenizer may have no embedding.
        filler = getattr(self.text_config, "pad_token_id", None) or 0
        filler *= 0 <= filler < self.n_embeddings
        inputs: dict = {
            "input_ids": stack([text.ids for text in texts], filler),
            "attention_mask": stack([(1,) * len(text.ids) for text in texts], 0),
        }
        if any(any(text.types) for text in texts):
            inputs["token_type_ids"] = stack([text.types for text in texts], 0)
        if self.family == "decoder":
            inputs["use_cache"] = False
        return inputs


def _mapping(key: str) -> Any:
    return getattr(transformers, f"MODEL_FOR_{key}_MAPPING")


def _text_config(config: Any) -> Any:
    encoder = getattr(config, "encoder", None)
    if config.is_encoder_decoder and hasattr(encoder, "get_text_config"):
        config = encoder
    # Some models have two candidates, and `size` then refuses them by name.
    with suppress(ValueError):
        return config.get_text_config()
    return config


@lru_cache(maxsize=64)
def _pooling_file(name: str, commit: str | None) -> Path | None:
    file = "1_Pooling/config.json"
    if commit is None:
        return Path(name, file)
    # The hub's cache also remembers that a file does not exist.
    found = huggingface_hub.try_to_load_from_cache(name, file, revision=commit)
    if found is None:
        with suppress(hub_errors.EntryNotFoundError, hub_errors.HfHubHTTPError):
            found = huggingface_hub.hf_hub_download(name, file, revision=commit)
    return Path(found) if isinstance(found, str) else None
