"""Finding a model of any kind, loading its weights once, and placing them."""

import copy
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, product
from pathlib import Path
from typing import Any, ClassVar

import huggingface_hub
import torch
import transformers
from huggingface_hub import errors as hub_errors
from torch.nn.utils import parametrize

from .._checks import check_option
from ..exceptions import InputError
from ._inputs import name_extractor

# What a configuration states if its model reads each kind. A model of speech has a
# vocabulary too, for what it writes, so text comes last.
_SIGNS = {
    "images": ("vision_config", "num_channels", "image_size"),
    "sounds": ("conv_stride", "num_mel_bins", "feature_projection_input_dim"),
    "text": ("vocab_size",),
}
# The model that was used last. It lives here, so that clones of an estimator share
# it and pickles hold none of it.
_recent: dict[tuple, torch.nn.Module] = {}
_recent_lock = threading.Lock()
# torch's precision is global, so the last of the threads that run models restores it.
_running: list[object] = []
_running_lock = threading.Lock()
_users_precision = ExitStack()
# Weights that no hidden state depends on, and that a checkpoint may leave out.
_NEVER_READ = re.compile(r"pooler\.|masked_spec_embed$|mask_token$")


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

    @classmethod
    def open(cls, model: Any, revision: str | None, trust: bool) -> "Checkpoint":
        """Open a hub name, a folder, or a loaded (model, preprocessor)."""
        if revision is not None and not isinstance(revision, str):
            raise TypeError(f"revision must be a string or None; got {revision!r}.")
        name = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        if name is not None and not (name and Path(name).expanduser().is_dir()):
            return _read(cls, name, _commit(name, revision), trust, ())
        if revision is not None:
            message = f"revision={revision!r} applies to a model on the hub only."
            raise InputError(f"{message} Leave it out.", parameter="revision")
        if name is not None:
            folder = Path(name).expanduser().resolve()
            # A folder that was saved over must not be served from memory.
            stats = sorted((f.name, f.stat()) for f in folder.iterdir() if f.is_file())
            files = tuple((file, s.st_size, s.st_mtime_ns) for file, s in stats)
            return _read(cls, str(folder), None, trust, files)
        label, base = cls.PREPROCESSOR
        is_pair = isinstance(model, tuple | list) and len(model) == 2
        network = _unwrap(model[0]) if is_pair else None
        if isinstance(network, transformers.PreTrainedModel):
            name = network.name_or_path or type(network).__name__
            _refuse_timm(name, vars(network.config))
            cls.check_kind(name, network.config)
            # A processor holds a preprocessor for each kind of stimuli.
            part = getattr(model[1], label, model[1])
            if isinstance(part, getattr(transformers, base)):
                return cls(name, network.config, part, None, trust, network)
        raise TypeError(
            f"model must be a hub name, a folder, or the pair (model, {label}) "
            f"loaded by transformers; got {type(model).__name__}."
        )

    @classmethod
    @abstractmethod
    def check_kind(cls, name: str, config: Any) -> None:
        """Refuse a model of another kind of stimuli."""

    @classmethod
    @abstractmethod
    def read_preprocessor(cls, name: str, config: Any, options: dict) -> Any:
        """Load the preprocessor."""

    @abstractmethod
    def model_class(self, head: str) -> Any:
        """The class that loads the model with this head, or with "none"."""

    @abstractmethod
    def trunk(self, model: Any) -> Any:
        """The part of `model` that has the layers."""

    def build(self) -> Any:
        """A model without a head, with new weights in float32."""
        config, model_class = copy.deepcopy(self.config), self.model_class("none")
        _drop_flash_attention(config, None)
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
        settings, _ = transformers.PretrainedConfig.get_config_dict(name, **options)
        _refuse_timm(name, settings)
        config = transformers.AutoConfig.from_pretrained(name, **options)
        kind.check_kind(name, config)
        preprocessor = kind.read_preprocessor(name, config, options)
    return kind(name, config, preprocessor, commit, trust)


def _refuse_timm(name: str, settings: dict) -> None:
    if "pretrained_cfg" in settings:
        raise model_error(
            name,
            "is a checkpoint of timm, for which transformers reports feature maps "
            "in place of the layers and the class token. Give a checkpoint of "
            "transformers, such as 'microsoft/resnet-50', or pass its activations as "
            "responses.",
        )


def kind_of_model(config: Any) -> str | None:
    """What a model seems to read: "images", "sounds" or "text"."""
    parts = (config, getattr(config, "encoder", None))
    for kind, signs in _SIGNS.items():
        if any(getattr(part, sign, None) for part in parts for sign in signs):
            return kind
    return None


def wrong_model(name: str, config: Any, wanted: str) -> InputError:
    """The error for a model that does not read the `wanted` kind of stimuli."""
    kind = kind_of_model(config)
    if kind is None or kind == wanted:
        remedy = "Pass its activations as responses."
        return model_error(name, f"does not read {wanted}. {remedy}")
    remedy = f"It reads {kind}: give it {kind}, or choose a model of {wanted}."
    return name_extractor(model_error(name, f"does not read {wanted}. {remedy}"), kind)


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


def resolve_dtype(dtype: object) -> torch.dtype:
    """Return the torch type for its name."""
    name = str(dtype).removeprefix("torch.")
    check_option("dtype", name, ("float32", "bfloat16", "float16"))
    return getattr(torch, name)


def resolve_device(device: str | torch.device, checkpoint: Checkpoint) -> torch.device:
    """Return the device to compute on, or say why it cannot be used."""
    if device == "auto":
        if checkpoint.loaded is not None:
            return _device_of(checkpoint.loaded)
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        # Only a round trip shows that this build of torch can use the device.
        torch.zeros(1, device=torch.device(device)).cpu()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise InputError(
            f"device={device!r} is not available here. Use 'auto' or 'cpu', or "
            "'cuda' or 'mps' on a machine that has one.",
            parameter="device",
        ) from error
    return torch.device(device)


def _device_of(model: torch.nn.Module) -> torch.device:
    # Weights that are offloaded have no device until they are used.
    devices = (weight.device for weight in model.parameters() if not weight.is_meta)
    return next(devices, torch.device("cpu"))


class OutOfMemory(InputError):
    """The device cannot hold the model, or a batch."""


@contextmanager
def enough_memory(parameter: str = "batch_size") -> Iterator[None]:
    """Turn torch's ways of running out of memory into an error with a remedy.

    `parameter` is "batch_size" while a batch runs, and "dtype" while weights load.
    """
    try:
        yield
    except RuntimeError as error:
        # Only CUDA has a class for it.
        if not isinstance(error, torch.OutOfMemoryError) and not re.search(
            "out of memory|can't allocate memory", str(error)
        ):
            raise
        remedy = "dtype='bfloat16' or a device with more memory"
        message = f"The model does not fit in memory. Use {remedy}."
        if parameter == "batch_size":
            message = (
                "The model ran out of memory. Lower batch_size, down to 1. If that is "
                f"not enough, use {remedy}."
            )
        raise OutOfMemory(message, parameter=parameter) from error


@contextmanager
def running() -> Iterator[None]:
    """Run a model without gradients, and with all the bits of float32.

    A recent GPU rounds convolutions to TF32 by default, and a training script may have
    asked for that everywhere. The cache could not tell such results from exact ones.
    """
    backends: Any = torch.backends
    with _running_lock:
        _running.append(None)
        for operation in (
            backends.cuda.matmul,
            backends.cudnn.conv,
            backends.mkldnn.matmul,
            backends.mkldnn.conv,
        ):
            if (theirs := operation.fp32_precision) in ("tf32", "bf16"):
                _users_precision.callback(_restore_precision, operation, theirs)
                operation.fp32_precision = "ieee"
    try:
        with torch.no_grad(), enough_memory():
            yield
    finally:
        with _running_lock:
            _running.pop()
            if not _running:
                _users_precision.close()


def _restore_precision(operation: Any, precision: str) -> None:
    # If it was inherited from torch's general setting, it must go on following that.
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


@enough_memory("dtype")
def get_network(
    checkpoint: Checkpoint,
    device: torch.device,
    dtype: torch.dtype,
    head: str = "none",
    seed: int | None = None,
    users_hooks: bool = True,
) -> Any:
    """Return the model in evaluation mode; with a `seed`, with random weights.

    The result shares its tensors and nothing else, so the caller may hook it.
    """
    if checkpoint.loaded is not None and seed is None:
        return _borrow(checkpoint, head, device, dtype, users_hooks)
    key = (checkpoint, head, device, dtype, seed)
    with _recent_lock:
        if key not in _recent:
            _recent.clear()
            if seed is None:
                _recent[key] = _pretrained(checkpoint, head, device, dtype)
            else:
                _recent[key] = _untrained(checkpoint, device, dtype, seed)
        return _twin(_recent[key])


def _borrow(
    checkpoint: Checkpoint,
    head: str,
    device: torch.device,
    dtype: torch.dtype,
    users_hooks: bool,
) -> torch.nn.Module:
    model = checkpoint.loaded
    part = checkpoint.trunk(model) if head == "none" else model
    # A model that is spread over devices stays so, unless it is asked to move.
    own = _device_of(model)
    stays = device.type == own.type and device.index in (None, own.index)
    quantized = getattr(model, "is_quantized", False)
    if not stays and (quantized or any(p.is_meta for p in model.parameters())):
        raise InputError(
            f"model {checkpoint.name!r} is quantized or offloaded, and cannot move to "
            f"{device}. Use device='auto'.",
            parameter="device",
        )
    dtypes = {} if quantized else precisions(model, part, dtype)
    twin = _twin(part, None if stays else device, dtypes, users_hooks)
    if dtype == torch.float32 or device.type != "cuda":
        kernel = "sdpa" if getattr(model, "_supports_sdpa", False) else "eager"
        for module in twin.modules():
            _drop_flash_attention(getattr(module, "config", None), kernel)
    return twin


def _drop_flash_attention(config: Any, instead: str | None) -> None:
    """Choose another kernel for the same attention: this one needs 16 bits on a GPU."""
    if "flash" in str(getattr(config, "_attn_implementation", "")):
        config._attn_implementation = instead  # noqa: SLF001


def _pretrained(
    checkpoint: Checkpoint, head: str, device: torch.device, dtype: torch.dtype
) -> torch.nn.Module:
    # Quantized weights cannot be moved once they are loaded.
    quantized = getattr(checkpoint.config, "quantization_config", None)
    with loading(checkpoint.name):
        model, report = checkpoint.model_class(head).from_pretrained(
            checkpoint.name,
            revision=checkpoint.revision,
            trust_remote_code=checkpoint.trust_remote_code,
            dtype=dtype,
            device_map={"": device} if quantized else None,
            output_loading_info=True,
        )
    part = checkpoint.trunk(model) if head == "none" else model
    path = next(name for name, module in model.named_modules() if module is part)
    # Marian computes its positions, and does not save them.
    saver = getattr(transformers, (checkpoint.config.architectures or ["_"])[0], model)
    computed = getattr(saver, "_keys_to_ignore_on_save", None) or ()
    missing = sorted(
        key
        for key in report["missing_keys"]
        if key.startswith(path)
        and not (head == "none" and _NEVER_READ.search(key))
        and not any(name.endswith(key) for name in computed)
    )
    if missing:
        kind = "complete checkpoint" if head == "none" else f"{head} language model"
        raise model_error(
            checkpoint.name,
            f"lacks {len(missing)} of the tensors needed, such as {missing[0]}, and "
            f"they would be random. Give a {kind}.",
        )
    return part if quantized else part.to(device)


def _untrained(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, seed: int
) -> torch.nn.Module:
    # Drawn on the CPU in float32, so that a seed means the same on every device.
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        model = checkpoint.build()
    trunk = checkpoint.trunk(model)
    return _twin(trunk, device, precisions(model, trunk, dtype))


def precisions(
    model: torch.nn.Module, part: torch.nn.Module, dtype: torch.dtype
) -> dict[str, torch.dtype]:
    """The type of each tensor in `part` of a model, had it been loaded in `dtype`."""
    # transformers has no public list of the modules that it keeps in float32.
    kept = [*(getattr(model, "_keep_in_fp32_modules_strict", None) or ())]
    if dtype == torch.float16:
        kept += getattr(model, "_keep_in_fp32_modules", None) or ()
    # Buffers that are not saved, such as rotary frequencies, keep their precision.
    return {
        name: torch.float32 if any(f".{k}." in f".{name}." for k in kept) else dtype
        for name, tensor in part.state_dict().items()
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point()
    }


class _Widen(torch.nn.Module):
    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.float()


def _twin(
    model: torch.nn.Module,
    device: torch.device | None = None,
    dtypes: dict[str, torch.dtype] | None = None,
    users_hooks: bool = True,
) -> torch.nn.Module:
    """Copy the modules around the same tensors, leaving `model` as it is."""
    dtypes = dtypes or {}
    # RWKV divides its weights in place when it first runs.
    shares = not any(hasattr(m, "layers_are_rescaled") for m in model.modules())
    widened = _widened_on_use(model, dtypes) if shares and device is None else {}
    shared: dict[int, object] = {}
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        widens = id(tensor) in widened
        dtype = tensor.dtype if widens else dtypes.get(name, tensor.dtype)
        shared[id(tensor)] = tensor
        if device is not None or dtype != tensor.dtype or widens or not shares:
            placed = tensor.detach().to(device=device, dtype=dtype, copy=not shares)
            if isinstance(tensor, torch.nn.Parameter):
                placed = torch.nn.Parameter(placed, requires_grad=False)
            shared[id(tensor)] = placed
    for hook in _hooks(model):
        keep = users_hooks or package(hook) == "transformers"
        shared[id(hook)] = hook if keep else lambda *_: None
    # accelerate and bitsandbytes hold weights in these.
    for module, name in product(model.modules(), ("_hf_hook", "state")):
        if name in vars(module):
            shared[id(vars(module)[name])] = vars(module)[name]
    twin = copy.deepcopy(model, shared).eval()
    for module in twin.modules():
        # A compiled method would still run the original's modules.
        if hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable"):
            del module.forward
    for path, name in chain.from_iterable(widened.values()):
        parametrize.register_parametrization(
            twin.get_submodule(path), name, _Widen(), unsafe=True
        )
    return twin


def _widened_on_use(
    model: torch.nn.Module, dtypes: dict[str, torch.dtype]
) -> dict[int, list[tuple[str, str]]]:
    """The 16-bit matrices that are to run in float32, with the places of each.

    Converting each as it is used spares a copy of the model at twice its size.
    """
    # A model reports the type of its first weight as its own, so that is converted.
    first = next(model.parameters())
    places: dict[int, list[tuple[str, str]]] = {}
    for path, module in model.named_modules():
        for name, weight in module.named_parameters(recurse=False):
            wanted = dtypes.get(f"{path}.{name}".lstrip("."))
            narrow = wanted == torch.float32 and weight.element_size() == 2
            may_wait = weight is not first and not weight.is_meta
            if narrow and may_wait and weight.ndim > 1:
                places.setdefault(id(weight), []).append((path, name))
    return places


def has_users_hooks(model: torch.nn.Module | None) -> bool:
    """Whether it has forward hooks beside those of transformers, which only record."""
    hooks = () if model is None else _hooks(model)
    return any(package(hook) != "transformers" for hook in hooks)


def _hooks(model: torch.nn.Module) -> Iterator[object]:
    """The forward hooks of all modules, which torch has no public way to list."""
    for module, kind in product(model.modules(), ("_forward", "_forward_pre")):
        yield from getattr(module, f"{kind}_hooks").values()


def package(value: object) -> str:
    """The package that defines a function, or an object's class."""
    return str(value.__module__).partition(".")[0]


def check_finite(values: torch.Tensor, checkpoint: Checkpoint) -> None:
    """Refuse the result of a model that overflowed."""
    if not values.isfinite().all():
        raise InputError(
            f"model {checkpoint.name!r} gave NaN or infinity. Use dtype='float32' or "
            "'bfloat16' if this was float16; otherwise its weights are at fault.",
            parameter="dtype",
        )
