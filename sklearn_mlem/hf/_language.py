"""Language-model heads: the probabilities of tokens, and generated text."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ._checkpoint import check_finite, model_error, running
from ._estimator import TextRuntime
from ._inputs import Query, Tokens
from ._packs import ForwardPass, passes
from ._probe import conduct, probe

# Queries are sorted by length this many at a time, which bounds their memory.
_QUERIES_AT_ONCE = 20_000


def token_log_probabilities(
    runtime: TextRuntime,
    texts: Sequence[Tokens],
    method: str,
    verbose: bool,
    start: tuple[int, ...] = (),
) -> list[np.ndarray]:
    """Return, for each text, the log-probability of each of its own tokens.

    The "causal" method reads each text after the tokens `start`.
    """
    # Texts that the tokenizer cannot tell apart get the very same numbers.
    # Sorting brings those that begin alike into one chunk of queries.
    distinct = {
        (t.ids, t.in_text, t.words): t for t in sorted(texts, key=lambda t: t.ids)
    }
    counts = [sum(tokens.in_text) for tokens in distinct.values()]
    queries = (
        query
        for tokens in distinct.values()
        for query in _queries(runtime, tokens, method, start)
    )
    head = "causal" if method == "causal" else "masked"
    values = answer(runtime, head, queries, sum(counts), verbose)
    scores = dict(zip(distinct, np.split(values, np.cumsum(counts)[:-1]), strict=True))
    return [scores[t.ids, t.in_text, t.words] for t in texts]


def _queries(
    runtime: TextRuntime, tokens: Tokens, method: str, start: tuple[int, ...]
) -> Iterator[Query]:
    if method == "causal":
        # The last token predicts nothing that is scored, so it is not fed in.
        ids = (*start, *tokens.ids[:-1])
        yield Query(Tokens(ids), range(len(start) - 1, len(ids)), tokens.ids)
        return
    mask_id = runtime.checkpoint.tokenizer.mask_token_id
    own = [i for i, in_text in enumerate(tokens.in_text) if in_text]
    for i in own:
        hidden = [i]
        if method == "pll_l2r":
            hidden = [j for j in own if j >= i and tokens.words[j] == tokens.words[i]]
        yield Query(tokens.masked(hidden, mask_id), [i], [tokens.ids[i]])


def check_head(runtime: TextRuntime, head: str) -> None:
    """Refuse a "causal" model that sees ahead, or a "masked" one that does not."""
    causal = probe(conduct, runtime, head).causal
    if causal != (head == "causal"):
        sees = "cannot see" if causal else "sees"
        problem = f"{sees} the tokens after the one it predicts, so it is not a {head}"
        raise model_error(runtime.checkpoint.name, f"{problem} language model.")


def answer(
    runtime: TextRuntime, head: str, queries: Iterable[Query], total: int, verbose: bool
) -> np.ndarray:
    """Return the log-probabilities of the queries' `total` targets, end to end."""
    check_head(runtime, head)
    network = runtime.network(head)
    answers: list[np.ndarray] = []
    queries = iter(queries)
    with tqdm(desc="Scoring", total=total, unit="token", disable=not verbose) as bar:
        while chunk := list(islice(queries, _QUERIES_AT_ONCE)):
            done: dict[int, torch.Tensor] = {}
            for batch in passes(runtime, [query.tokens for query in chunk], head):
                asked = [chunk[i] for i in batch.members]
                values = read_targets(runtime, network, batch, asked)
                sizes = [len(query.targets) for query in asked]
                done.update(zip(batch.members, values.split(sizes), strict=True))
                bar.update(len(values))
            answers.append(torch.cat([done[i] for i in range(len(chunk))]).numpy())
    return np.concatenate(answers, dtype=np.float64)


@running()
def read_targets(
    runtime: TextRuntime, network: Any, batch: ForwardPass, queries: list[Query]
) -> torch.Tensor:
    """The log-probabilities of a batch's targets, end to end, from one pass."""
    inputs = batch.inputs
    asked = [(i, at) for i, query in enumerate(queries) for at in query.positions]
    texts, tokens = torch.tensor(asked).T
    # Several targets may be read at one place, which is projected once.
    width = inputs["input_ids"].shape[1]
    flat = batch.rows[texts] * width + batch.columns[texts, tokens]
    distinct, place = flat.unique(return_inverse=True)
    rows, positions = distinct // width, distinct % width
    targets = [target for query in queries for target in query.targets]
    narrowed = False

    def narrow(projection: object, args: tuple) -> tuple:
        """Let only the positions that are read be projected onto the vocabulary."""
        nonlocal narrowed
        # ProphetNet projects several streams at once.
        narrowed = args[0].shape[:-1] == inputs["input_ids"].shape
        if not narrowed:
            return args
        return (args[0][rows, positions][None], *args[1:])

    # Some heads multiply by the weights themselves, and project every position.
    projection = network.get_output_embeddings()
    if not isinstance(projection, torch.nn.Linear):
        projection = torch.nn.Identity()
    with projection.register_forward_pre_hook(narrow):
        logits = network(**inputs, return_dict=True).logits
    logits = (logits[0] if narrowed else logits[rows, positions]).float()
    values = (logits[place, targets] - logits.logsumexp(dim=1)[place]).cpu()
    check_finite(values, runtime.checkpoint)
    return values


@running()
def generate(
    runtime: TextRuntime,
    prompts: Sequence[Tokens],
    *,
    n_beams: int,
    max_new_tokens: int,
    verbose: bool,
) -> list[list[str]]:
    """Return each prompt's `n_beams` answers from a beam search, best first."""
    checkpoint = runtime.checkpoint
    batching = probe(conduct, runtime, "seq2seq").batching
    network = runtime.network("seq2seq")
    # Models are compared on one search, not each on the settings it was saved with.
    saved = network.generation_config
    network.generation_config = type(saved)(
        **{k: v for k, v in saved.to_dict().items() if k.endswith("_token_id")},
        num_beams=n_beams,
        num_return_sequences=n_beams,
        max_new_tokens=max_new_tokens,
        do_sample=False,
    )
    answers: list[list[str]] = [[] for _ in prompts]
    lengths = [len(prompt.ids) + max_new_tokens for prompt in prompts]
    with tqdm(desc="Generating", total=len(prompts), disable=not verbose) as bar:
        for batch in runtime.batches(lengths, n_beams, batching):
            inputs = checkpoint.pad([prompts[i] for i in batch], runtime.device)
            texts = checkpoint.tokenizer.batch_decode(
                network.generate(**inputs),
                skip_special_tokens=True,
                clean_up_tokenization_spaces=False,
            )
            for row, text in enumerate(texts):
                answers[batch[row // n_beams]].append(text.strip())
            bar.update(len(batch))
    return answers
