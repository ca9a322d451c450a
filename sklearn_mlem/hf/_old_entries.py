"""Keeping what version 0.1 cached for a text model, unless it was wrong.

That version padded every batch and took a model's hidden states at their word.
"""

from collections.abc import Callable
from contextlib import suppress

from ._cache import ActivationCache
from ._estimator import Runtime
from ._probe import conduct, layout, probe

# The architectures for which its own tests showed both to be right. The list only
# spares their users a loading of weights, and need never grow.
_TESTED = frozenset(
    {"bert", "camembert", "distilbert", "electra", "mpnet", "roberta", "xlm-roberta"}
    | {"bloom", "gemma", "gemma2", "gpt2", "gpt_neo", "gpt_neox", "llama", "mistral"}
    | {"olmo2", "opt", "phi3", "qwen2", "qwen3", "bart", "mbart", "mt5", "t5"}
)


def trusted_cache(
    open_cache: Callable[[dict], ActivationCache],
    key: dict,
    runtime: Runtime,
    seed: int | None,
) -> ActivationCache:
    """The cache under `key` if 0.1 computed this model rightly, or else a new one."""
    old, new = open_cache(key), open_cache(key | {"corrected": True})
    if new.folder.exists():
        return new
    verdict = old.folder / "checked"
    if runtime.checkpoint.config.model_type in _TESTED or verdict.exists():
        return old
    leaks = probe(conduct, runtime, seed=seed).batching != "padded"
    if leaks or probe(layout, runtime, seed=seed).shifted:
        return new
    with suppress(OSError):  # a cache that cannot be written can still be read
        old.folder.mkdir(parents=True, exist_ok=True)
        verdict.touch()
    return old
