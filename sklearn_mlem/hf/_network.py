"""Weights of any kind of model: loading them once, and placing them."""

import copy
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, product
from typing import Any

import torch
import transformers
from torch.nn.utils import parametrize

from .._checks import check_option
from ..exceptions import InputError
from ._checkpoint import Checkpoint, loading, model_error

# The model that was used last. It lives here, so that clones of an estimator share
# it and pickles hold none of it.
_recent: dict[tuple, torch.nn.Module] = {}
_recent_lock = threading.Lock()
# Weights that no hidden state depends on, and that a checkpoint may leave out.
_NEVER_READ = re.compile(r"pooler\.|masked_spec_embed$|mask_token$")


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


@enough_memory("dtype")
def get_network(
    checkpoint: Checkpoint,
    head: str,
    device: torch.device,
    dtype: torch.dtype,
    seed: int | None = None,
    *,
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
    return _twin(part, None if stays else device, dtypes, users_hooks)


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
    with torch.random.fork_rng(devices=[]):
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
        dtype = (
            tensor.dtype if id(tensor) in widened else dtypes.get(name, tensor.dtype)
        )
        shared[id(tensor)] = tensor
        if (
            device is not None
            or dtype != tensor.dtype
            or id(tensor) in widened
            or not shares
        ):
            placed = tensor.detach().to(device=device, dtype=dtype, copy=not shares)
            if isinstance(tensor, torch.nn.Parameter):
                placed = torch.nn.Parameter(placed, requires_grad=False)
            shared[id(tensor)] = placed
    for hook in hooks(model):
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
            if (
                narrow
                and weight.ndim > 1
                and weight is not first
                and not weight.is_meta
            ):
                places.setdefault(id(weight), []).append((path, name))
    return places


def hooks(model: torch.nn.Module) -> Iterator[object]:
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
