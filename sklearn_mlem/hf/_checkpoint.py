"""Finding a model, and what can be known of it without its weights."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from huggingface_hub import errors as hub_errors

from ..exceptions import InputError

# These number their positions from just after the padding token's id.
_OFFSET_POSITIONS = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer"}
_TOKENIZER_FILE = re.compile(r"tokenizer|vocab|\.model$")
_HEADS = {
    "causal": ("decoder", "openai-community/gpt2", "CAUSAL_LM"),
    "masked": ("encoder", "google-bert/bert-base-uncased", "MASKED_LM"),
    "seq2seq": ("encoder-decoder", "google/flan-t5-small", "SEQ_TO_SEQ_CAUSAL_LM"),
}


@dataclass(eq=False)
class Checkpoint:
    """A model's configuration and tokenizer, and where its weights are."""

    name: str
    config: Any
    tokenizer: Any
    revision: str | None = None  # The commit, for a model from the hub.
    trust_remote_code: bool = False
    loaded: Any = None  # The user's own model, if that is what was given.
    fingerprints: dict = field(default_factory=dict)

    @property
    def family(self) -> str:
        """One of "encoder", "decoder" and "encoder-decoder"."""
        config = self.config
        if config.is_encoder_decoder:
            return "encoder-decoder"
        # BERT has both heads, and is causal only when configured as a decoder.
        if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
            return "decoder" if getattr(config, "is_decoder", False) else "encoder"
        causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or any(
            name.endswith("ForCausalLM") for name in config.architectures or ()
        )
        return "decoder" if causal else "encoder"

    @property
    def n_layers(self) -> int:
        """The number of blocks; of the encoder's, in an encoder-decoder."""
        return self.config.get_text_config().num_hidden_layers

    @property
    def n_units(self) -> int:
        """The width of a hidden state."""
        return self.config.get_text_config().hidden_size

    @property
    def max_tokens(self) -> int | None:
        """The most tokens that a text may have, if there is a limit."""
        positions = getattr(self.config, "max_position_embeddings", None)
        if positions and self.config.model_type in _OFFSET_POSITIONS:
            positions -= self.config.pad_token_id + 1
        # "No limit" is written as -1 by some models and as 1e30 by tokenizers.
        limits = (positions, self.tokenizer.model_max_length)
        return min((int(n) for n in limits if n and 0 < n < 1e9), default=None)

    @property
    def bos_id(self) -> int:
        """The token to put before a text, for a causal model to predict from."""
        # A model without one of its own saw texts begin after an end-of-text token.
        for token in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:
                return token
        raise model_error(
            self.name,
            "has no token that begins or ends a text, so its first word cannot be "
            "scored. Set the tokenizer's bos_token.",
        )

    def require_head(self, head: str, purpose: str, name: str = "model") -> None:
        """Refuse a model that is not a "causal", "masked" or "seq2seq" one."""
        family, example, mapping = _HEADS[head]
        fits = self.family == family
        if head == "masked":
            fits &= self.tokenizer.mask_token_id is not None
        if not fits:
            raise InputError(
                f"{purpose} needs a {head} language model, such as {example!r}; "
                f"{name} is {self.name!r}.",
                parameter=name,
            )
        expected = getattr(transformers, f"MODEL_FOR_{mapping}_MAPPING")
        expected = expected.get(type(self.config), object)
        if self.loaded is not None and not isinstance(self.loaded, expected):
            raise InputError(
                f"{purpose} needs a language-model head, and {name} is a "
                f"{type(self.loaded).__name__}. Load it as {expected.__name__}.",
                parameter=name,
            )

    def require_offsets(self, purpose: str) -> None:
        """Refuse a tokenizer that cannot say where its tokens lie in the text."""
        if not self.tokenizer.is_fast:
            problem = f"has no fast tokenizer. {purpose} needs its character offsets."
            raise model_error(self.name, problem)


def open_checkpoint(
    model: object, revision: str | None = None, trust_remote_code: bool = False
) -> Checkpoint:
    """Open a hub name, a folder, or a loaded (model, tokenizer)."""
    if revision is not None and not isinstance(revision, str):
        raise TypeError(f"revision must be a string or None; got {revision!r}.")
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        folder = Path(name).expanduser()
        if not name or not folder.is_dir():
            commit = _commit(name, revision)
            return _read(name, commit, trust_remote_code, ())
        _refuse_revision(revision)
        # A folder that was saved over must not be served from memory.
        stats = sorted((f.name, f.stat()) for f in folder.iterdir() if f.is_file())
        files = tuple((file, s.st_size, s.st_mtime_ns) for file, s in stats)
        return _read(str(folder.resolve()), None, trust_remote_code, files)
    if not (
        isinstance(model, tuple | list)
        and len(model) == 2
        and isinstance(model[0], transformers.PreTrainedModel)
        and isinstance(model[1], transformers.PreTrainedTokenizerBase)
    ):
        raise TypeError(
            "model must be a hub name, a folder, or the pair (model, tokenizer) "
            f"loaded by transformers; got {type(model).__name__}."
        )
    _refuse_revision(revision)
    network, tokenizer = model
    name = network.name_or_path or type(network).__name__
    return Checkpoint(name, network.config, tokenizer, None, trust_remote_code, network)


def _refuse_revision(revision: str | None) -> None:
    if revision is not None:
        message = f"revision={revision!r} applies to a model on the hub only."
        raise InputError(f"{message} Leave it out.", parameter="revision")


@lru_cache(maxsize=64)
def _commit(name: str, revision: str | None) -> str:
    """Resolve a branch or tag once, so that all files come from one commit."""
    try:
        config = huggingface_hub.hf_hub_download(name, "config.json", revision=revision)
    except hub_errors.HFValidationError:
        problem = "is neither a folder nor a name on the Hugging Face hub. Check it."
    except hub_errors.RevisionNotFoundError:
        problem = f"has no revision {revision!r}. Give a branch, tag or commit."
    except hub_errors.GatedRepoError:
        problem = "is gated. Accept its terms on the hub, then run: hf auth login"
    except (hub_errors.HfHubHTTPError, hub_errors.EntryNotFoundError) as error:
        response = getattr(error.__cause__ or error, "response", None)
        response = getattr(error, "response", None) if response is None else response
        if response is not None and response.status_code in (401, 403, 404):
            at = f" at revision {revision!r}" if revision else ""
            problem = (
                f"is neither a folder nor a model that the Hugging Face hub offers"
                f"{at}. Check the name, or log in if it is private."
            )
        else:
            problem = (
                "is not on this machine, and the Hugging Face hub cannot be reached. "
                "Check the name and the network, or give a folder."
            )
    else:
        return Path(config).parent.name
    raise model_error(name, problem)


@lru_cache(maxsize=8)
def _read(name: str, commit: str | None, trust: bool, files: tuple) -> Checkpoint:
    if commit is None and not Path(name, "config.json").is_file():
        problem = "has no config.json. Give a folder written by save_pretrained."
        raise model_error(name, problem)
    options = {"revision": commit, "trust_remote_code": trust}
    with loading(name):
        config = transformers.AutoConfig.from_pretrained(name, **options)
    if not hasattr(config.get_text_config(), "vocab_size"):
        raise not_a_text_model(name)
    tokenizer = None
    if commit or any(_TOKENIZER_FILE.search(file) for file, _, _ in files):
        with loading(name):
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase) or (
        # Without its files, transformers makes up a tokenizer that knows no words.
        len(tokenizer) <= len(tokenizer.all_special_ids) + 1
    ):
        problem = "has no tokenizer. Give a text model, or save its tokenizer with it."
        raise model_error(name, problem)
    return Checkpoint(name, config, tokenizer, commit, trust)


def model_error(name: str, problem: str) -> InputError:
    """The error for a model that cannot be used."""
    return InputError(f"model {name!r} {problem}", parameter="model")


def not_a_text_model(name: str) -> InputError:
    """The error for a model of images or sound."""
    return model_error(name, "does not read text. Pass its activations as responses.")


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Hush transformers' reports, and cut its errors down to a line."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    # Since version 5, a bar is drawn for reading weights. Those of downloads stay.
    set_hook = getattr(transformers.logging, "set_tqdm_hook", lambda hook: None)
    hook = set_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    except (ImportError, MemoryError):
        raise
    # The readers of weights and tokenizers raise subclasses of Exception alone.
    except Exception as error:
        reason = re.split(r"\n|(?<=\.) ", str(error).strip())[0]
        if "trust_remote_code" in str(error):
            message = f"model {name!r} comes with code: pass trust_remote_code=True."
            raise InputError(message, parameter="trust_remote_code") from error
        raise model_error(name, f"cannot be loaded: {reason}") from error
    finally:
        set_hook(hook)
        transformers.logging.set_verbosity(verbosity)
