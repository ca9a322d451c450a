"""From texts to the tokens that stand for each, and from their states to responses.

Every pooling is the mean over a range of tokens, often a range of one. Each layer is
pooled as the pass goes by.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch

from .._checks import check_flag, check_option, is_integer, warn
from .._stored import text_cache
from ..exceptions import InputError
from ._cache import ActivationCache, fingerprint
from ._checkpoint import check_finite, running
from ._estimator import Reader, TextRuntime
from ._inputs import RowError, Span, Tokens
from ._packs import ForwardPass, copies_of, passes, shared_packs
from ._probe import Tap, conduct, find_taps, layout, probe, site_shape, split_heads
from ._text_model import TextCheckpoint

# Packs that one worker takes at a time when it fills a cache.
_PACKS_IN_A_BUNDLE = 64
# The most states that are gathered at once to be averaged.
_STATES_AT_ONCE = 8192


class Excerpt(NamedTuple):
    """A model's input, and the range of its tokens to average."""

    ids: tuple[int, ...]
    types: tuple[int, ...]
    start: int
    stop: int

    @property
    def tokens(self) -> Tokens:
        """The model's input."""
        return Tokens(self.ids, self.types)


class _DeepEnough(Exception):
    """Ends a forward pass once the last layer that is wanted has been seen."""


class TextReader(Reader[TextCheckpoint]):
    """Reads texts, or words in them, at one site of a model."""

    lowest = "0 (the embeddings)"

    def __init__(
        self,
        runtime: TextRuntime,
        seed: int | None,
        site: str,
        head: int | None,
        pooling: str,
        prepend_bos: bool | str,
        truncate: bool,
        follows_checkpoint: bool = True,
    ):
        super().__init__(runtime, seed)
        check_option("site", site, ("hidden", "attention", "mlp", "neurons", "heads"))
        check_option("pooling", pooling, ("auto", "cls", "first", "mean", "last"))
        check_flag("truncate", truncate)
        if prepend_bos not in ("auto", True, False):
            message = f"prepend_bos must be 'auto', True or False; got {prepend_bos!r}."
            raise InputError(message, parameter="prepend_bos")
        self.prepend_bos, self.follows_checkpoint = prepend_bos, follows_checkpoint
        checkpoint = self.checkpoint
        self.site, self.pooling, self.truncate = site, pooling, bool(truncate)
        self.layers = range(site != "hidden", checkpoint.n_layers + 1)
        if site != "hidden":
            self.lowest = f"1 (site={site!r} has no layer 0)"
        n_units, self.n_heads = site_shape(checkpoint, site)
        self.widths = [n_units] * len(self.layers) * (self.n_heads or 1)
        if head is not None:
            if self.n_heads is None:
                message = f"head={head!r} needs site='heads'; got site={site!r}."
                raise InputError(message, parameter="head")
            if not (is_integer(head) and 0 <= head < self.n_heads):
                raise InputError(
                    f"head must be an integer from 0 to {self.n_heads - 1} for "
                    f"{checkpoint.name}; got {head!r}.",
                    parameter="head",
                )

    def admit(self, stimuli: tuple[list[str], list[Span] | None]) -> Self:
        """Tokenise the texts, and find the tokens to pool in each."""
        (texts, spans), checkpoint = stimuli, self.checkpoint
        self.pooling = self._resolve_pooling(words=spans is not None)
        self.start = self._resolve_start()
        if spans is not None:
            checkpoint.require_offsets("Choosing words")
        elif self.pooling in ("cls", "first") and checkpoint.family == "decoder":
            warn(
                f"pooling={self.pooling!r} takes the first token, which in a decoder "
                f"such as {checkpoint.name} sees none of the others. Use 'last' or "
                "'mean'.",
                parameter="pooling",
            )
        remedy = "Shorten it, or pass truncate=True."
        added = () if self.start and self.start == checkpoint.prefix else self.start
        tokenized = checkpoint.tokenize(
            texts, truncate=self.truncate, remedy=remedy, reserve=len(added)
        )
        self.stimuli = []
        for row, tokens in enumerate(tokenized):
            tokens = tokens.after(added)
            ends = len(self.start), len(tokens.ids)
            ends = ends if spans is None else _word_range(tokens, spans[row], row)
            self.stimuli.append(Excerpt(*tokens[:2], *self._narrow(tokens, *ends)))
        checkpoint.check_known(texts, tokenized, spans)
        return self

    def _resolve_pooling(self, words: bool) -> str:
        """The pooling for whole texts, or for `words` within them."""
        checkpoint, pooling = self.checkpoint, self.pooling
        if words and pooling == "cls":
            raise InputError(
                "pooling='cls' stands for a whole text, and these rows choose words. "
                "Use 'mean', 'first' or 'last'.",
                parameter="pooling",
            )
        if words or pooling != "auto":
            return "mean" if pooling == "auto" else pooling
        stated = checkpoint.stated_pooling if self.follows_checkpoint else None
        if stated in ("cls", "mean", "last"):
            return str(stated)
        if checkpoint.family != "encoder":
            pooling = "last" if checkpoint.family == "decoder" else "mean"
        elif checkpoint.tokenizer.cls_token is not None:
            pooling = "cls"
        else:
            # The text towers of CLIP and its kin are trained through their last token.
            tower = checkpoint.text_config.base_config_key == "text_config"
            pooling = "last" if tower else "mean"
        if stated:
            warn(
                f"{checkpoint.name} was trained with {stated!r} pooling, which is not "
                f"offered, so {pooling!r} is taken. Name a pooling to choose yourself.",
                "pooling",
            )
        return pooling

    def _resolve_start(self) -> tuple[int, ...]:
        """The tokens that each text begins with, which are not pooled."""
        checkpoint, auto = self.checkpoint, self.prepend_bos == "auto"
        if checkpoint.family != "decoder" or not self.prepend_bos:
            return ()
        # A decoder that was tuned to embed texts reads them as it did then.
        if auto and checkpoint.stated_pooling:
            return ()
        if not checkpoint.usual_start:
            message = (
                f"{checkpoint.name} has no token that begins or ends a text, to put "
                "before each. Set its tokenizer's bos_token, or turn prepend_bos off."
            )
            if not auto:
                raise InputError(message, parameter="prepend_bos")
            warn(message, "prepend_bos")
        return checkpoint.usual_start

    def _narrow(self, tokens: Tokens, start: int, stop: int) -> tuple[int, int]:
        """The part of a range of tokens that the pooling takes."""
        if self.pooling in ("mean", "last"):
            return start if self.pooling == "mean" else stop - 1, stop
        if self.pooling == "cls":
            # XLNet puts its classification token at the end.
            ends_with_it = tokens.ids[-1] == self.checkpoint.tokenizer.cls_token_id
            start = stop - 1 if ends_with_it and not tokens.in_text[-1] else start
            return start, start + 1
        # A tokenizer may give the space before a word a token of its own.
        spell = self.checkpoint.spell
        while start < stop - 1 and not spell((tokens.ids[start],)).strip("▁Ġ "):
            start += 1
        return start, start + 1

    def length(self, stimulus: Excerpt) -> int:
        """The tokens that the model reads."""
        return len(stimulus.ids)

    def open_cache(self, folder: Path) -> ActivationCache:
        """The entries of the site. The pooling is in each excerpt's range."""
        under = partial(ActivationCache, folder, self.checkpoint.name, self.widths)
        key = fingerprint(*self.runtime[:3], self.seed)
        if self.site != "hidden":
            return under(key | {"site": self.site})

        def fits() -> bool:
            ask = partial(probe, runtime=self.runtime, seed=self.seed)
            return ask(conduct).batching == "padded" and not ask(layout).shifted

        return text_cache(under, key, self.checkpoint.config.model_type, fits)

    def bundles(self, stimuli: list[Excerpt]) -> dict[Excerpt, int]:
        """The same number for the excerpts of neighbouring packs."""
        copies = copies_of([stimulus.tokens for stimulus in stimuli])
        texts = list(copies)
        packs = chain(*shared_packs(self.runtime, texts, "none", self.seed))
        return {
            stimuli[i]: k // _PACKS_IN_A_BUNDLE
            for k, pack in enumerate(packs)
            for text in pack.members
            for i in copies[texts[text]]
        }

    @cached_property
    def taps(self) -> dict[int, Tap]:
        """Where the site's layers are read."""
        return find_taps(self.runtime, self.site, self.seed)

    def read(
        self, stimuli: list[Excerpt], rows: Sequence[int]
    ) -> Iterator[tuple[Excerpt, np.ndarray]]:
        """Yield each excerpt with these rows of the site, (n_rows, n_units)."""
        checkpoint, n_heads = self.checkpoint, self.n_heads or 1
        causal = probe(conduct, self.runtime, seed=self.seed).causal
        unforeseen = causal and checkpoint.family != "decoder"
        if unforeseen and all(stimulus.stop == 1 for stimulus in stimuli):
            warn(
                f"In {checkpoint.name} the first token sees none of the others, and it "
                "is the only one pooled. Use pooling='last' or 'mean'.",
                "pooling",
            )
        places = [(self.layers[row // n_heads], row % n_heads) for row in rows]
        texts, kept = [s.tokens for s in stimuli], n_heads * len(stimuli)
        for batch in passes(self.runtime, texts, seed=self.seed, kept=kept):
            chosen = [stimuli[i] for i in batch.members]
            ranges = torch.tensor([(i, s.start, s.stop) for i, s in enumerate(chosen)])
            pooled = self._run(batch, ranges, {k for k, _ in places})
            values = torch.stack([pooled[k][:, head] for k, head in places], dim=1)
            check_finite(values, checkpoint)
            yield from zip(chosen, values.numpy(), strict=True)

    @running()
    def _run(
        self, batch: ForwardPass, ranges: torch.Tensor, layers: set[int]
    ) -> dict[int, torch.Tensor]:
        """Each layer's pooled states, (n_ranges, n_heads, n_units), on the CPU."""
        taps, network = self.taps, self.network
        pooled: dict[int, torch.Tensor] = {}

        def keep(layer: int, states: torch.Tensor) -> None:
            # OPT's MLP works on one long list of tokens.
            shape = len(batch.inputs["input_ids"]), -1, states.shape[-1]
            means = _mean_over(states.reshape(shape), ranges, batch)
            if self.n_heads:
                # The projection is linear, so it can follow the mean.
                projection = network.get_submodule(taps[layer].path)
                means = split_heads(projection, means.to(states.dtype), self.n_heads)
            means *= taps[layer].scale if layer in taps else 1
            pooled[layer] = means.reshape(len(ranges), self.n_heads or 1, -1)
            if len(pooled) == len(layers):
                raise _DeepEnough

        with ExitStack() as hooks, suppress(_DeepEnough):
            for k in layers & taps.keys():
                hooks.enter_context(taps[k].watch(network, partial(keep, k)))
            output = network(
                **batch.inputs, return_dict=True, output_hidden_states=not taps
            )
            # Only the last layer, which has had any final norm, needs a whole pass.
            for k in layers - taps.keys():
                keep(k, output.last_hidden_state if taps else output.hidden_states[k])
        return {layer: means.cpu() for layer, means in pooled.items()}


def read_tokens(
    runtime: TextRuntime,
    site: str,
    layers: Sequence[int] | None,
    asked: Sequence[tuple[Tokens, list[int]]],
) -> dict[tuple[int, ...], np.ndarray]:
    """The mean state of these tokens of each text, by (layer,) or (layer, head)."""
    reader = TextReader(runtime, None, site, None, "mean", False, False)
    layers = list(dict.fromkeys(reader.choose(layers)))
    stimuli = [Excerpt(t.ids, t.types, own[0], own[-1] + 1) for t, own in asked]
    rows = [row for k in layers for row in reader.rows(k)]
    found = dict(reader.read(list(dict.fromkeys(stimuli)), rows))
    places = product(layers, *[range(reader.n_heads)] if reader.n_heads else [])
    return dict(zip(places, np.stack([found[s] for s in stimuli], 1), strict=True))


def _word_range(tokens: Tokens, span: Span, row: int) -> tuple[int, int]:
    kept = [o for o, real in zip(tokens.offsets, tokens.in_text, strict=True) if real]
    if tokens.truncated and (span[0] < kept[0][0] or span[1] > kept[-1][1]):
        problem = f"chooses characters {span}, which truncation cuts off."
        raise RowError(row, "texts", f"{problem} Shorten the text around them.")
    positions = tokens.overlapping(span)
    if not positions:
        problem = f"chooses characters {span}, which the tokenizer drops."
        raise RowError(row, "texts", f"{problem} Choose others.")
    return positions[0], positions[-1] + 1


def _mean_over(
    states: torch.Tensor, ranges: torch.Tensor, batch: ForwardPass
) -> torch.Tensor:
    """Average a text's states from start to stop, for each (text, start, stop)."""
    steps = torch.arange(int((ranges[:, 2] - ranges[:, 1]).max()))
    means = []
    for part in ranges.split(max(1, _STATES_AT_ONCE // len(steps))):
        texts, starts, stops = part.split(1, dim=1)
        positions = starts + steps
        columns = batch.columns[texts, torch.minimum(positions, stops - 1)]
        picked = states[batch.rows[texts], columns].float()
        picked[positions >= stops] = 0
        means.append(picked.sum(dim=1) / (stops - starts).to(states.device))
    return torch.cat(means)
