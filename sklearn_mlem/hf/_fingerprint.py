"""What tells one model from another in the cache."""

import hashlib
import json
from typing import Any

import torch

from ..exceptions import InputError
from ._checkpoint import Checkpoint
from ._network import get_network, hooks, package, precisions

# What decides the output of a PEFT layer, beside its tensors.
_ADAPTER_STATE = ("active_adapters", "disable_adapters", "merged_adapters", "scaling")


def fingerprint(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, seed: int | None
) -> dict[str, object]:
    """Everything about a model that decides its activations, given its input."""
    key: dict[str, object] = {"dtype": str(dtype).removeprefix("torch.")}
    if checkpoint.revision is not None and seed is None:
        # A commit never changes, so a warm cache need not load any weights.
        code = " with its code" * checkpoint.trust_remote_code
        return key | {"weights": f"commit {checkpoint.revision}{code}"}
    if checkpoint.loaded is None or seed is not None:
        if (dtype, seed) not in checkpoint.fingerprints:
            network = get_network(checkpoint, "none", device, dtype, seed)
            checkpoint.fingerprints[dtype, seed] = _digest(network)
        return key | {"weights": checkpoint.fingerprints[dtype, seed]}
    # transformers leaves hooks of its own, which only record.
    if any(package(hook) != "transformers" for hook in hooks(checkpoint.loaded)):
        raise InputError(
            "The model has forward hooks, and the cache cannot know what they "
            "change. Pass cache=False, or remove them.",
            parameter="cache",
        )
    trunk = checkpoint.trunk(checkpoint.loaded)
    if set(precisions(checkpoint.loaded, trunk, dtype).values()) - {dtype}:
        key["mixed"] = True
    # It may have been trained since the last call.
    return key | {"weights": _digest(trunk)}


def _digest(model: Any) -> str:
    config = model.config.to_dict()
    for bookkeeping in ("_name_or_path", "transformers_version"):
        config.pop(bookkeeping, None)
    described = [type(model).__module__, type(model).__name__, config]
    described += [
        [name, *(getattr(module, state, None) for state in _ADAPTER_STATE)]
        for name, module in model.named_modules()
        if package(module) == "peft"
    ]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode())
    for name, value in model.state_dict().items():
        # torch's own 8-bit layers save a type, and a tuple of tensors.
        for tensor in value if isinstance(value, tuple) else [value]:
            if isinstance(tensor, torch.Tensor):
                digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
                values = _values(model, name, tensor)
                digest.update(values.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return f"sha256 {digest.hexdigest()}"


def _values(model: torch.nn.Module, name: str, tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_meta:
        return tensor.dequantize() if tensor.is_quantized else tensor
    from accelerate.utils import align_module_device  # which offloaded it

    path, _, leaf = name.rpartition(".")
    with align_module_device(module := model.get_submodule(path), "cpu"):
        return getattr(module, leaf).detach()
