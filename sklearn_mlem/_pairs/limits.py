"""The sizes past which cost grows faster than the input, and is refused."""

from ..exceptions import InputError

MAX_FEATURES = 300
MAX_INTERACTING_FEATURES = 30
MAX_SQUARE_STIMULI = 25_000
MAX_RANKED_STIMULI = 15_000
MAX_EXPLICIT_NUMBERS = 1_000_000_000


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
