"""Keep memory bounded: cut work into pieces for threads, and refuse what is too big."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import islice
from threading import Lock
from typing import Any, TypeVar

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

from ..exceptions import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Numbers in one temporary array: enough to keep BLAS busy, few enough to stay in
# the processor's cache and in the allocator's pool.
BLOCK_SIZE = 1_500_000
MAX_FEATURES = 300
MAX_INTERACTING_FEATURES = 30
MAX_SQUARE_STIMULI = 25_000
MAX_RANKED_STIMULI = 15_000
MAX_EXPLICIT_NUMBERS = 1_000_000_000

_lock = Lock()
_limits: list[Any] = []


def blocks(n_rows: int, width: int) -> list[slice]:
    """Slices over `n_rows` rows of `width` numbers each."""
    step = max(1, BLOCK_SIZE // width)
    return [slice(k, min(k + step, n_rows)) for k in range(0, n_rows, step)]


def tile_side(depth: int, width: int) -> int:
    """The stimuli along a tile, if a pair takes `depth` numbers and each `width`."""
    return max(1, min(int((BLOCK_SIZE / depth) ** 0.5), 8 * BLOCK_SIZE // width))


def tiles(n_stimuli: int, depth: int, width: int = 1) -> Iterator[tuple[slice, slice]]:
    """Squares that cover the upper triangle of a matrix of pairs."""
    side = tile_side(depth, width)
    edges = [slice(k, min(k + side, n_stimuli)) for k in range(0, n_stimuli, side)]
    return ((a, b) for k, a in enumerate(edges) for b in edges[k:])


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(n_threads: int) -> Iterator[None]:
    """Limit BLAS. On a busy machine, every product waits for its slowest thread.

    A limit holds for the whole process, so the last caller to leave lifts the first.
    """
    with _lock:
        _limits.append(_blas().limit(limits=n_threads))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()


def share_cores(n_jobs: int | None) -> AbstractContextManager:
    """Divide the BLAS threads among `n_jobs` workers."""
    n_workers = effective_n_jobs(n_jobs)
    if n_workers == 1:
        return nullcontext()
    n_threads = max((library["num_threads"] for library in _blas().info()), default=1)
    return blas_threads(max(1, n_threads // n_workers))


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Like `map`, in threads. The order is kept, so sums do not depend on `n_jobs`."""
    n_workers = effective_n_jobs(n_jobs or 1)
    if n_workers == 1:
        yield from map(function, items)
        return
    items = iter(items)
    with share_cores(n_workers), ThreadPoolExecutor(n_workers) as pool:
        while batch := list(islice(items, 16 * n_workers)):
            yield from pool.map(function, batch)


def check_limit(
    size: int, limit: int, what: str, n_numbers: float, remedy: str
) -> None:
    """Refuse a `size` above `limit`, with the memory that it would take."""
    if size > limit:
        raise InputError(
            f"The limit is {limit:,} {what}; got {size:,}, which would take about "
            f"{8 * n_numbers / 1e9:,.2f} GB. {remedy}"
        )


def check_square(n_stimuli: int, remedy: str) -> None:
    """Refuse a matrix of stimuli by stimuli that is too large."""
    what = "stimuli in a square matrix"
    check_limit(n_stimuli, MAX_SQUARE_STIMULI, what, n_stimuli**2, remedy)


def check_ranks(n_stimuli: int, n_copies: int, remedy: str) -> None:
    """Refuse to sort too many pairs at once."""
    n_numbers = n_copies * n_stimuli * (n_stimuli - 1) / 2
    what = "stimuli when their pairs are ranked"
    check_limit(n_stimuli, MAX_RANKED_STIMULI, what, n_numbers, remedy)


def check_explicit(n_stimuli: int, n_columns: int, remedy: str) -> None:
    """Refuse an array with a row per pair that is too large."""
    size = n_columns * n_stimuli * (n_stimuli - 1) // 2
    what = "numbers in a table with a row per pair"
    check_limit(size, MAX_EXPLICIT_NUMBERS, what, size, remedy)
