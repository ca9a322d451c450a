"""Weights: loading them once, placing them, and feeding them padded batches."""

import copy
import hashlib
import json
import threading
from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import Any

import torch
import transformers

from .._checks import check_option
from ..exceptions import InputError
from ._checkpoint import Checkpoint, loading, model_error, not_a_text_model
from ._tokens import Tokens

_AUTO_CLASSES = {
    "none": "AutoModel",
    "causal": "AutoModelForCausalLM",
    "masked": "AutoModelForMaskedLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
}
# The model that was used last. It lives here, so that clones of an estimator share
# it and pickles hold none of it.
_recent: dict[tuple, Any] = {}
_recent_lock = threading.Lock()


def resolve_dtype(dtype: object) -> torch.dtype:
    """Return the torch type for its name."""
    name = str(dtype).removeprefix("torch.")
    check_option("dtype", name, ("float32", "bfloat16", "float16"))
    return getattr(torch, name)


def resolve_device(device: str | torch.device, checkpoint: Checkpoint) -> torch.device:
    """Return the device to compute on, or say why it cannot be used."""
    if device == "auto":
        if checkpoint.loaded is not None:
            return checkpoint.loaded.device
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


def get_network(
    checkpoint: Checkpoint,
    head: str,
    device: torch.device,
    dtype: torch.dtype,
    seed: int | None = None,
) -> Any:
    """Return the model in evaluation mode; with a `seed`, with random weights.

    The result shares its tensors and nothing else, so the caller may hook it.
    """
    if checkpoint.loaded is not None and seed is None:
        model = checkpoint.loaded
        return _twin(_trunk(model) if head == "none" else model, device, dtype)
    key = (checkpoint, head, device, dtype, seed)
    with _recent_lock:
        if key not in _recent:
            _recent.clear()
            if seed is None:
                model = _pretrained(checkpoint, head, dtype)
            else:
                model = _twin(_untrained(checkpoint, seed), device, dtype)
            _recent[key] = (_trunk(model) if head == "none" else model).to(device)
        return _twin(_recent[key], device, None)


def _trunk(model: Any) -> Any:
    # A model of speech has a tokenizer too, for what it writes.
    if model.main_input_name != "input_ids":
        raise not_a_text_model(model.name_or_path or type(model).__name__)
    return model.get_encoder() if model.config.is_encoder_decoder else model.base_model


def _pretrained(checkpoint: Checkpoint, head: str, dtype: torch.dtype) -> Any:
    with loading(checkpoint.name):
        model, report = getattr(transformers, _AUTO_CLASSES[head]).from_pretrained(
            checkpoint.name,
            revision=checkpoint.revision,
            trust_remote_code=checkpoint.trust_remote_code,
            dtype=dtype,
            output_loading_info=True,
        )
    unused = ("pooler.", "decoder.") if head == "none" else ()
    missing = sorted(k for k in report["missing_keys"] if not k.startswith(unused))
    if missing:
        kind = "complete checkpoint" if head == "none" else f"{head} language model"
        raise model_error(
            checkpoint.name,
            f"lacks {len(missing)} of the tensors needed, such as {missing[0]}, and "
            f"they would be random. Give a {kind}.",
        )
    return model


def _untrained(checkpoint: Checkpoint, seed: int) -> Any:
    config = copy.deepcopy(checkpoint.config)
    # Drawn on the CPU in float32, so that a seed means the same on every device.
    with torch.random.fork_rng(devices=[]), loading(checkpoint.name):
        torch.default_generator.manual_seed(seed)
        return transformers.AutoModel.from_config(
            config,
            dtype=torch.float32,
            trust_remote_code=checkpoint.trust_remote_code,
        )


def _twin(model: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    """Copy the modules around the same tensors, leaving `model` as it is."""
    # A model that is spread over devices stays so, unless it is asked to move.
    target = None if device == next(model.parameters()).device else device
    weights = model.state_dict()
    shared: dict[int, Any] = {}
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        # Buffers that are not saved, such as rotary frequencies, keep their precision.
        cast = dtype if tensor.is_floating_point() and name in weights else None
        placed = tensor.to(device=target, dtype=cast)
        if placed is not tensor and isinstance(tensor, torch.nn.Parameter):
            placed = torch.nn.Parameter(placed.detach(), requires_grad=False)
        shared[id(tensor)] = placed
    shared.update({id(hook): hook for hook in _hooks(model)})
    return copy.deepcopy(model, shared).eval()


def _hooks(model: torch.nn.Module) -> Iterator[object]:
    # torch has no public way to list them.
    for module, kind in product(model.modules(), ("_forward", "_forward_pre")):
        yield from getattr(module, f"{kind}_hooks").values()


def _package(function: object) -> str:
    return str(function.__module__).partition(".")[0]


def fingerprint(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, seed: int | None
) -> dict:
    """Everything about a model that decides its activations, given the tokens."""
    if checkpoint.revision is not None and seed is None:
        # A commit never changes, so a warm cache need not load any weights.
        weights = f"commit {checkpoint.revision}"
        weights += " with its code" * checkpoint.trust_remote_code
    elif checkpoint.loaded is not None and seed is None:
        # transformers leaves hooks of its own, which only record.
        if any(_package(hook) != "transformers" for hook in _hooks(checkpoint.loaded)):
            raise InputError(
                "The model has forward hooks, and the cache cannot know what they "
                "change. Pass cache=False, or remove them.",
                parameter="cache",
            )
        # It may have been trained since the last call.
        weights = _digest(_trunk(checkpoint.loaded))
    else:
        if (dtype, seed) not in checkpoint.fingerprints:
            network = get_network(checkpoint, "none", device, dtype, seed)
            checkpoint.fingerprints[dtype, seed] = _digest(network)
        weights = checkpoint.fingerprints[dtype, seed]
    return {"weights": weights, "dtype": str(dtype).removeprefix("torch.")}


def _digest(model: Any) -> str:
    config = model.config.to_dict()
    for bookkeeping in ("_name_or_path", "transformers_version"):
        config.pop(bookkeeping, None)
    described = [type(model).__module__, type(model).__name__, config]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode())
    for name, tensor in model.state_dict().items():
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy())
    return f"sha256 {digest.hexdigest()}"


def pad(
    texts: Sequence[Tokens], checkpoint: Checkpoint, device: torch.device
) -> dict[str, torch.Tensor]:
    """Return a model's inputs, padded on the right so that no position shifts."""
    width = max(len(text.ids) for text in texts)

    def stack(rows: list[tuple[int, ...]], filler: int) -> torch.Tensor:
        padded = [row + (filler,) * (width - len(row)) for row in rows]
        return torch.tensor(padded, device=device)

    # The mask comes from the lengths: the filler may also be a token of the text. A
    # padding token that was added to the tokenizer may have no embedding.
    filler = max(getattr(checkpoint.config, "pad_token_id", None) or 0, 0)
    inputs = {
        "input_ids": stack([text.ids for text in texts], filler),
        "attention_mask": stack([(1,) * len(text.ids) for text in texts], 0),
    }
    if any(any(text.types) for text in texts):
        inputs["token_type_ids"] = stack([text.types for text in texts], 0)
    return inputs


def check_finite(values: torch.Tensor, checkpoint: Checkpoint) -> None:
    """Refuse the result of a model that overflowed."""
    if not values.isfinite().all():
        raise InputError(
            f"model {checkpoint.name!r} gave NaN or infinity. Use dtype='float32' or "
            "'bfloat16' if this was float16; otherwise its weights are at fault.",
            parameter="dtype",
        )
