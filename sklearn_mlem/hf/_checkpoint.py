"""Finding a model of any kind, and what can be known of it without its weights."""

import copy
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import huggingface_hub
import torch
import transformers
from huggingface_hub import errors as hub_errors

from ..exceptions import InputError


@dataclass(eq=False)
class Checkpoint(ABC):
    """A model's configuration and preprocessor, and where its weights are."""

    name: str
    config: Any
    preprocessor: Any
    revision: str | None = None  # The commit, for a model from the hub.
    trust_remote_code: bool = False
    loaded: Any = None  # The user's own model, if that is what was given.
    fingerprints: dict = field(default_factory=dict)

    # What messages call the preprocessor, and its class in transformers.
    PREPROCESSOR: ClassVar[tuple[str, str]]

    @staticmethod
    @abstractmethod
    def read_preprocessor(name: str, config: Any, options: dict) -> Any:
        """Load the preprocessor, or refuse a model of another kind."""

    @abstractmethod
    def model_class(self, head: str) -> Any:
        """The class that loads the model with this head, or with "none"."""

    @abstractmethod
    def trunk(self, model: Any) -> Any:
        """The part of `model` that has the layers."""

    def build(self) -> Any:
        """A model without a head, with new weights in float32."""
        config, model_class = copy.deepcopy(self.config), self.model_class("none")
        with loading(self.name):
            if not hasattr(model_class, "from_config"):
                return model_class(config)
            return model_class.from_config(
                config, dtype=torch.float32, trust_remote_code=self.trust_remote_code
            )

    @cached_property
    def skeleton(self) -> Any:
        """The trunk's modules, with shapes but no weights."""
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            return self.trunk(self.build())


Kind = TypeVar("Kind", bound=Checkpoint)


def open_checkpoint(
    kind: type[Kind], model: object, revision: str | None, trust_remote_code: bool
) -> Kind:
    """Open a hub name, a folder, or a loaded (model, preprocessor)."""
    if revision is not None and not isinstance(revision, str):
        raise TypeError(f"revision must be a string or None; got {revision!r}.")
    if isinstance(model, str | os.PathLike):
        name, commit, files = os.fspath(model), None, []
        folder = Path(name).expanduser()
        if name and folder.is_dir():
            _refuse_revision(revision)
            name = str(folder.resolve())
            # A folder that was saved over must not be served from memory.
            stats = sorted((f.name, f.stat()) for f in folder.iterdir() if f.is_file())
            files = [(file, s.st_size, s.st_mtime_ns) for file, s in stats]
        else:
            commit = _commit(name, revision)
        return cast(Kind, _read(kind, name, commit, trust_remote_code, tuple(files)))
    label, base = kind.PREPROCESSOR
    if not (
        isinstance(model, tuple | list)
        and len(model) == 2
        and isinstance(network := _unwrap(model[0]), transformers.PreTrainedModel)
        and isinstance(model[1], getattr(transformers, base))
    ):
        raise TypeError(
            f"model must be a hub name, a folder, or the pair (model, {label}) "
            f"loaded by transformers; got {type(model).__name__}."
        )
    _refuse_revision(revision)
    name = network.name_or_path or type(network).__name__
    return kind(name, network.config, model[1], None, trust_remote_code, network)


def _unwrap(model: Any) -> Any:
    """The model inside the wrappers of torch.compile and of PEFT."""
    model = getattr(model, "_orig_mod", model)
    if not hasattr(model, "get_base_model"):
        return model
    # Most adapters sit in the model's own modules. These act in the wrapper.
    adapter = model.active_peft_config
    if (
        adapter.is_prompt_learning
        or getattr(adapter, "alora_invocation_tokens", None)
        or adapter.peft_type in ("POLY", "XLORA")
    ):
        raise model_error(
            model.name_or_path or type(model).__name__,
            f"has an adapter, {type(adapter).__name__}, that changes its input. Only "
            "adapters that change its weights, such as LoRA, can be used.",
        )
    return _unwrap(model.get_base_model())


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
def _read(
    kind: type[Checkpoint], name: str, commit: str | None, trust: bool, files: tuple
) -> Checkpoint:
    if commit is None and not Path(name, "config.json").is_file():
        problem = "has no config.json. Give a folder written by save_pretrained."
        raise model_error(name, problem)
    options: dict = {"revision": commit, "trust_remote_code": trust}
    with loading(name):
        config = transformers.AutoConfig.from_pretrained(name, **options)
        preprocessor = kind.read_preprocessor(name, config, options)
    return kind(name, config, preprocessor, commit, trust)


def model_error(name: str, problem: str) -> InputError:
    """The error for a model that cannot be used."""
    return InputError(f"model {name!r} {problem}", parameter="model")


def first_sentence(error: Exception) -> str:
    """The gist of another library's error."""
    return re.split(r"\n|(?<=\.) ", str(error).strip())[0]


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
    except (ImportError, InputError, MemoryError, torch.OutOfMemoryError):
        raise
    # The readers of weights and tokenizers raise subclasses of Exception alone.
    except Exception as error:
        if "trust_remote_code" in str(error):
            message = f"model {name!r} comes with code: pass trust_remote_code=True."
            raise InputError(message, parameter="trust_remote_code") from error
        raise model_error(name, f"cannot be loaded: {first_sentence(error)}") from error
    finally:
        set_hook(hook)
        transformers.logging.set_verbosity(verbosity)
