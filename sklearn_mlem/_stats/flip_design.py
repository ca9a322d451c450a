"""The side of the sign-flip test that depends on the features alone.

``doc/mathematics.rst`` defines the test. Features that are tested on the same stimuli
in the same way share a `Block`, and so one reading of the responses.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import combinations, islice
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special, stats
from scipy.interpolate import BSpline
from scipy.linalg import block_diag

from .._pairs.blocks import BLOCK_SIZE
from .._pairs.design import (
    Categorical,
    Continuous,
    Feature,
    Items,
    Result,
    Vector,
    count_distinct,
    digest,
    values_of,
)

# A feature of more levels is tested on `N_CONTRASTS` random contrasts of them.
MAX_LEVELS = 128
N_CONTRASTS = 64
# The knots of a curve, and the degrees of freedom from which it has that many.
KNOTS = ((8, 150), (6, 75), (4, 29))
MAX_CURVE_COLUMNS = 160
# A vector has at most this many leading components, and one for each ten stimuli.
MAX_COMPONENTS = 32
# Up to this many levels, a feature may enter a product, or a number have its levels.
FEW_LEVELS = 20
# Products are looked at among up to this many features.
MAX_MULTIPLIED = 30

# What a column is. A flag marks missing values, and a curve bends a continuous feature.
FLAG, VALUE, CURVE = range(3)
MAX_CASES = 128
MAX_COLUMNS = 512
# A feature that varies inside fewer groups, or under a quarter, is tested both ways.
FEW_GROUPS = 8
# What is left of a column of length 1 is rounding error below this.
TOLERANCE = 1e-7


class Regressors(NamedTuple):
    """Centred columns of length 1, with the feature and the role of each."""

    matrix: np.ndarray
    owners: np.ndarray
    roles: np.ndarray


def count_columns(feature: Feature, rows: np.ndarray) -> int:
    """How many columns the feature takes among these rows, without curves."""
    if isinstance(feature, Categorical):
        return count_distinct(feature.codes[rows]) - 1
    width = min(feature.values[0].size, MAX_COMPONENTS, max(1, len(rows) // 10))
    return width + (not feature.present[rows].all())


def _curve(values: np.ndarray, n_knots: int) -> np.ndarray:
    """A cubic spline of the ranks' normal scores, without its first column.

    Knots that are even in the ranks themselves miss the tails of a logarithm, and
    with many units that is enough to flag a feature that tracks it.
    """
    scores = special.ndtri((stats.rankdata(values) - 0.5) / len(values))
    scores = (scores - scores.min()) / (np.ptp(scores) or 1)
    knots = np.arange(-3, n_knots + 3) / (n_knots - 1)
    return BSpline.design_matrix(scores, knots, 3).toarray()[:, 1:]


def make_regressors(
    features: Mapping[int, Feature],
    rows: np.ndarray,
    sketched: set[int],
    room: int,
    rng: np.random.Generator,
) -> Regressors:
    """The columns of the `features`; of the `sketched` ones, only random contrasts.

    Curves get as many knots as leave a third of the `room`, the degrees of freedom.
    """
    n_continuous = sum(isinstance(f, Continuous) for f in features.values())
    n_columns = sum(
        N_CONTRASTS if f in sketched else count_columns(feature, rows)
        for f, feature in features.items()
    )
    spare = min(2 * room / 3 - n_columns, MAX_CURVE_COLUMNS)
    fitting = (
        k for k, least in KNOTS if room >= least and (k + 1) * n_continuous <= spare
    )
    n_knots = next(fitting, 0)
    parts = []
    for f, feature in features.items():
        present = feature.present[rows]
        values = values_of(feature)[rows[present]]
        own = {FLAG: np.ones((len(values), int(not present.all())))}
        if isinstance(feature, Categorical):
            levels = np.flatnonzero(np.bincount(values))
            if f in sketched:
                contrasts = rng.normal(size=(len(levels), N_CONTRASTS))
                own[VALUE] = contrasts[np.searchsorted(levels, values)]
            else:
                own[VALUE] = (values == levels[1:, None]).T
        elif isinstance(feature, Vector) and values.size:
            x = feature.values[rows[present]]
            x -= x.mean(axis=0)
            width = count_columns(feature, rows) - own[FLAG].shape[1]
            # Among equal components, a few rows choose, where rounding otherwise would.
            few = x[np.random.default_rng(0).permutation(len(x))[: len(x) // 2][:1000]]
            squares, axes = np.linalg.eigh(x.T @ x + 1e-5 * few.T @ few)
            own[VALUE] = x @ (axes * (squares > 1e-13 * squares[-1]))[:, -width:]
            del x
        elif values.size:
            own[VALUE] = values[:, None] - values[0]
            if n_knots:
                own[CURVE] = _curve(values, n_knots)
        parts += [(f, role, present, columns) for role, columns in own.items()]

    widths = [columns.shape[1] for *_, columns in parts]
    matrix = np.zeros((len(rows), sum(widths)), order="F")
    for (*_, present, columns), stop in zip(parts, np.cumsum(widths), strict=True):
        held = slice(None) if present.all() else present
        matrix[held, stop - columns.shape[1] : stop] = columns
    sizes = np.sqrt(np.vecdot(matrix.T, matrix.T))
    matrix -= matrix.mean(axis=0)
    lengths = np.sqrt(np.vecdot(matrix.T, matrix.T))
    matrix /= np.where(lengths > 1e-10 * sizes, lengths, np.inf)
    labels = np.array([part[:2] for part in parts], dtype=int).reshape(-1, 2)
    owners, roles = labels.repeat(np.array(widths, dtype=int), axis=0).T
    return Regressors(matrix, owners, roles)


class Hypothesis(NamedTuple):
    """Some features that are tested together, and the pool of all that take part."""

    members: tuple[int, ...]
    pool: tuple[int, ...]


class Contrast(NamedTuple):
    """One question to a block. Its bases are in the coordinates of the block's."""

    key: int  # the set of features that it is about
    nuisance: np.ndarray
    tested: np.ndarray
    rest: np.ndarray  # all that is orthogonal to the nuisance

    @classmethod
    def of(cls, key: int, nuisance: np.ndarray, tested: np.ndarray) -> Self:
        rest = np.linalg.qr(nuisance, "complete").Q[:, nuisance.shape[1] :]
        return cls(key, nuisance, tested, rest)


class Bases(NamedTuple):
    """A set's nuisance, which is orthonormal, and its own columns and their curves."""

    nuisance: np.ndarray
    values: np.ndarray
    curves: np.ndarray


class Way(NamedTuple):
    """The stimuli of a test, and how they hang together."""

    rows: np.ndarray
    cells: np.ndarray  # of every stimulus: the groups, or one cell for all
    cases: np.ndarray  # of every stimulus: what is flipped; none divides a group
    between: bool  # whether the cells' means are tested, or what varies inside them


def span(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The singular value decomposition, without what is rounding error."""
    if len(matrix) > 20 * matrix.shape[1] > 0:
        # Tall columns lose no digits in their products, if each direction is either far
        # from vanishing or gone.
        squares, axes = np.linalg.eigh(matrix.T @ matrix)
        kept = squares > max(1e-4 * squares[-1], TOLERANCE)
        if np.linalg.norm(matrix @ axes[:, ~kept]) < TOLERANCE:
            values, axes = np.sqrt(squares[kept]), axes[:, kept]
            return matrix @ (axes / values), values, axes.T
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    rank = np.count_nonzero(values > TOLERANCE)
    return left[:, :rank], values[:rank], right[:rank]


def _runs(values: np.ndarray) -> np.ndarray:
    """Number the runs of equal values from 0."""
    return np.append(0, np.cumsum(values[1:] != values[:-1]))


class Block:
    """The *observations* of some tests: centred stimuli, or the means of groups."""

    def __init__(
        self,
        way: Way,
        features: Mapping[int, Feature],
        sets: Mapping[int, Sequence[int]],
        sketched: set[int],
        conditional: bool,
        rng: np.random.Generator,
    ) -> None:
        rows, cells, cases, self.between = way
        # Cases of one size come together, so that one product serves them all.
        firsts = rows[np.unique(cells[rows], return_index=True)[1]]
        size = np.bincount(cases[firsts if self.between else rows])[cases[rows]]
        self.rows = rows = rows[np.lexsort((cells[rows], cases[rows], size))]
        self._groups = self.cells = _runs(cells[rows])
        self.sizes = np.bincount(self._groups)
        self.firsts = self.sizes.cumsum() - self.sizes
        entries = np.ones(len(rows)), np.arange(len(rows)), [*self.firsts, len(rows)]
        self._sums = sparse.csr_array(entries)
        cases = cases[rows]
        if self.between:
            cases = cases[self.firsts]
            self.cells = np.zeros(len(cases), dtype=int)
        self.starts = np.flatnonzero(np.diff(cases, prepend=-1))
        self.cases = cases[self.starts]
        self._sizes = np.unique_counts(np.diff(self.starts, append=len(cases)))
        # Centring alone projects out cells that lie inside the cases. One cell for all
        # does not, so it joins the nuisance as a constant.
        self._nested = bool(self.cells[-1])
        sizes = np.bincount(self.cells)[self.cells]
        self.centring = self._nested / sizes  # the leverage that it adds
        room = len(cases) - self.cells[-1] - 1

        columns = make_regressors(features, rows, sketched, room, rng)
        tested = [f for members in sets.values() for f in members]
        if self.between:
            free = ~np.isin(columns.owners, tested) & conditional
            matrix, inner = self._learn_means(columns.matrix, free, room)
        else:
            matrix, inner = self.centre(columns.matrix), None
        basis, values, right = span(matrix)
        coordinates = values[:, None] * right
        bases = {
            key: _bases(coordinates, columns, members, conditional, inner)
            for key, members in sets.items()
        }
        if conditional:
            extras = self._tracked(features, columns, sets, basis, bases, room)
            basis, bases = _with_extras(basis, bases, extras, room)
        constant = np.ones((len(basis), int(not self._nested))) / len(basis) ** 0.5
        self.basis = np.asfortranarray(np.hstack([constant, basis]))
        self._n_plain, first = len(constant.T) + len(values), np.eye(len(constant.T))
        self.contrasts: list[Contrast] = []
        for key, (nuisance, values, curves) in bases.items():
            # A line is tested apart from its curve, whose columns would drown it.
            for own in (values, curves):
                own = _residual(own, nuisance)
                # A contrast needs something left of the feature, and of the responses.
                if not 0 < own.shape[1] < room - nuisance.shape[1]:
                    break
                padded = np.pad(own, ((len(first), 0), (0, 0)))
                self.contrasts.append(
                    Contrast.of(key, block_diag(first, nuisance), padded)
                )
                nuisance = np.hstack([nuisance, own])

    @cached_property
    def leverages(self) -> np.ndarray:
        """Each observation's sum of squares in the basis."""
        return np.einsum("ij,ij->i", self.basis, self.basis)

    def parts(self) -> list[Self]:
        """This block, or two if most of its basis is extras that some sets lack."""
        n_plain = self._n_plain
        wide = {c.key for c in self.contrasts if c.nuisance[n_plain:].any()}
        plain = [c for c in self.contrasts if c.key not in wide]
        if 2 * n_plain > self.basis.shape[1] or not (wide and plain):
            return [self]
        narrow = copy(self)
        narrow.basis = self.basis[:, :n_plain]
        narrow.contrasts = [
            Contrast.of(c.key, c.nuisance[:n_plain], c.tested[:n_plain]) for c in plain
        ]
        self.contrasts = [c for c in self.contrasts if c.key in wide]
        return [narrow, self]

    def _tracked(
        self,
        features: Mapping[int, Feature],
        columns: Regressors,
        sets: Mapping[int, Sequence[int]],
        basis: np.ndarray,
        bases: Mapping[int, Bases],
        room: int,
    ) -> dict[int, list[np.ndarray]]:
        """For each set, the products and the levels of others that it tracks.

        A candidate must predict the set beyond chance, corrected for their number. The
        choice never looks at y, and a balanced design, which has none, pays nothing.
        """
        found: dict[int, list] = {key: [] for key in sets}
        tested = {
            k: _residual(own, nuisance) for k, (nuisance, own, _) in bases.items()
        }
        makers = _candidates(features, columns, self.rows)
        for owners, parts in _in_blocks(makers):
            matrix = np.vstack([part.T for part in parts], dtype=float).T  # by columns
            edges = np.cumsum([0, *(part.shape[1] for part in parts)])
            matrix = self._means(matrix) if self.between else matrix
            # The basis is centred, so only the few columns that are kept need to be.
            inside, whole = basis.T @ matrix, np.einsum("ij,ij->j", matrix, matrix)
            starts = self.firsts if self._nested else [0]
            sizes = (
                whole
                - 1 / np.bincount(self.cells) @ np.add.reduceat(matrix, starts) ** 2
            )
            for key, members in sets.items():
                nuisance, own = bases[key].nuisance, tested[key]
                left = sizes - ((nuisance.T @ inside) ** 2).sum(axis=0)
                free = left > 1e-10 * whole
                # Each squared partial correlation, times the room, is about χ².
                squares = ((own.T @ inside) ** 2).sum(axis=0) / np.where(
                    free, left, np.inf
                )
                totals, counts = np.add.reduceat([squares, free], edges[:-1], axis=1)
                tails = special.chdtrc(
                    counts * own.shape[1], totals * (room - len(nuisance.T))
                )
                for k in np.flatnonzero(tails < 0.05 / len(makers)):
                    if set(owners[k]).isdisjoint(members):
                        kept = edges[k] + np.flatnonzero(free[edges[k] : edges[k + 1]])
                        extra = matrix[:, kept] / np.sqrt(sizes[kept])
                        found[key].append(self.centre(extra))
        return found

    def _learn_means(
        self, matrix: np.ndarray, free: np.ndarray, room: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Prepare to regress the `free` columns out of the means, by their fit inside.

        Returns the columns of the means, and what varies of each inside groups.
        """
        means = self._means(matrix)
        inside = matrix - means[self._groups]
        self._inner, values, right = span(inside * free)
        self._outer = self.centre(means @ right.T / values)
        # The error of that fit is shared by the means, along these directions. The
        # ones that are large beside the noise of a mean are projected out too.
        shared, errors, _ = span(self._outer)
        large = errors**2 > 0.01 * np.mean(1 / self.sizes)
        columns = np.hstack([means, shared[:, large][:, : room // 3]])
        return self.centre(columns), np.asarray(np.linalg.qr(inside, mode="r"))

    def _means(self, values: np.ndarray) -> np.ndarray:
        """The mean of each group's rows, in their precision."""
        sums = self._sums.astype(values.dtype, copy=False) @ values
        return sums / self.sizes.astype(values.dtype)[:, None]

    def centre(self, values: np.ndarray) -> np.ndarray:
        """Subtract each cell's mean from the observations."""
        if not self._nested:
            return values - values.mean(axis=0)
        means = self._means(values)[self.cells]
        return np.subtract(values, means, out=means)

    def observe(self, y: np.ndarray) -> np.ndarray:
        """The observations, from a row for each of the block's `rows`, near 0."""
        if self.between:
            return self._means(y) - self._outer @ (self._inner.T.astype(y.dtype) @ y)
        return self.centre(y) if self._nested else y

    def by_case(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Σ left_i right_iᵀ over the observations of each case."""
        sums = np.empty((len(self.cases), left.shape[1], right.shape[1]), right.dtype)
        case = row = 0
        for size, count in zip(*self._sizes, strict=True):
            rows, cases = slice(row, row + size * count), slice(case, case + count)
            a, b = (side[rows].reshape(count, size, -1) for side in (left, right))
            (np.multiply if size == 1 else np.matmul)(a.mT, b, out=sums[cases])
            case, row = cases.stop, rows.stop
        return sums


def _bases(
    coordinates: np.ndarray,
    columns: Regressors,
    members: Sequence[int],
    conditional: bool,
    inner: np.ndarray | None,
) -> Bases:
    """The columns of a test of the `members`, in the coordinates of a block."""
    own = np.isin(columns.owners, members)
    others = np.where(own, columns.roles == FLAG, conditional)
    features, shared = np.split(coordinates, [len(own)], axis=1)
    nuisance = features[:, others]
    if inner is not None and conditional and others.any():
        # Of the other features, only what is constant in each group is left.
        varying = span(inner[:, others & ~own])[2]
        constant = np.eye(varying.shape[1]) - varying.T @ varying
        parts = features[:, others & ~own] @ constant, features[:, others & own]
        nuisance = np.hstack(parts)
    nuisance = span(np.hstack([nuisance, shared]))[0]
    values, curves = (features[:, own & (columns.roles == k)] for k in (VALUE, CURVE))
    return Bases(nuisance, values, curves)


def _residual(columns: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """An orthonormal basis of what the `columns` add to an orthonormal `basis`."""
    return span(columns - basis @ (basis.T @ columns))[0]


def _candidates(
    features: Mapping[int, Feature], columns: Regressors, rows: np.ndarray
) -> dict[tuple[int, ...], Callable[[], np.ndarray]]:
    """How to make each product of two features, and the levels of each number."""
    makers: dict[tuple[int, ...], Callable[[], np.ndarray]] = {}
    narrow = {}
    for f, feature in features.items():
        own = (columns.owners == f) & (columns.roles == VALUE)
        if 0 < own.sum() < FEW_LEVELS and not isinstance(feature, Items):
            narrow[f] = columns.matrix[:, own]
        if isinstance(feature, Continuous):
            levels, counts = np.unique_counts(values := values_of(feature)[rows])
            if 2 < len(levels) <= FEW_LEVELS and counts.min() >= 5:
                makers[f,] = partial(np.equal, values[:, None], levels)
    if len(narrow) <= MAX_MULTIPLIED:
        for f, g in combinations(narrow, 2):
            makers[f, g] = partial(_products, narrow[f], narrow[g])
    return makers


def _in_blocks(
    makers: Mapping[tuple[int, ...], Callable[[], np.ndarray]],
) -> Iterator[tuple[list[tuple[int, ...]], list[np.ndarray]]]:
    """The candidates' owners and columns, as many at a time as fill a block."""
    made, size = {}, 0
    for k, (owners, make) in enumerate(makers.items(), start=1):
        made[owners] = make()
        if (size := size + made[owners].size) > BLOCK_SIZE or k == len(makers):
            yield list(made), list(made.values())
            made, size = {}, 0


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a.T[:, None] * b.T).reshape(-1, len(a)).T


def _with_extras(
    basis: np.ndarray,
    bases: dict[int, Bases],
    extras: Mapping[int, list[np.ndarray]],
    room: int,
) -> tuple[np.ndarray, dict[int, Bases]]:
    """A wider basis, in which each set's nuisance has its `extras`.

    One is left out if it would determine the set, or take most of the room.
    """
    if not (every := [extra for own in extras.values() for extra in own]):
        return basis, bases
    added = _residual(joined := np.hstack(every), basis)
    basis, wider = np.hstack([basis, added]), {}
    edges = np.cumsum([extra.shape[1] for extra in every])
    inside = iter(np.hsplit(basis.T @ joined, edges))
    for key, parts in bases.items():
        nuisance, values, curves = (
            np.pad(p, ((0, len(added.T)), (0, 0))) for p in parts
        )
        rank = _residual(values, nuisance).shape[1]
        for extra in islice(inside, len(extras[key])):
            tried = np.hstack([nuisance, _residual(extra, nuisance)])
            if _residual(values, tried).shape[1] == rank < 2 * room / 3 - len(tried.T):
                nuisance = tried
        wider[key] = Bases(nuisance, values, curves)
    return basis, wider


def _bundle(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The case of each stimulus: its code, or a random bundle of codes."""
    levels, codes = np.unique_inverse(codes)
    if len(levels) <= MAX_CASES:
        return codes
    return rng.permutation(len(levels))[codes] % MAX_CASES


def count_varying(feature: Feature, cells: np.ndarray, rows: np.ndarray) -> int:
    """In how many cells the feature takes several values among the `rows`."""
    values, cells = values_of(feature)[rows], cells[rows]
    one = np.empty(cells.max() + 1, dtype=values.dtype)
    one[cells] = values
    return count_distinct(cells[values != one[cells]])


class FlipDesign:
    """The blocks that test these `hypotheses`, and the flips that they share.

    With `signs`, group k has the column k of those, as it has in other designs.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        hypotheses: Sequence[Hypothesis],
        groups: np.ndarray | None,
        conditional: bool,
        n_flips: int,
        seed: int,
        signs: np.ndarray | None = None,
    ) -> None:
        self._features, self._groups, self._conditional = features, groups, conditional
        self.seed, self._rng = seed, np.random.default_rng([seed, MAX_CASES])
        stimuli = np.arange(len(features[0].present))
        self._cases = _bundle(stimuli if groups is None else groups, self._rng)
        self._absorbing: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._counts: dict[bytes, list[int]] = {}
        self._prepared: dict[Callable, list] = {}

        n_cases = self._cases.max().item() + 1
        self.exhaustive = 2 ** (n_cases - 1) <= n_flips
        if self.exhaustive:  # flipping every case changes nothing, so the last stays
            bits = np.arange(2 ** (n_cases - 1))[:, None] >> np.arange(n_cases) & 1
        else:
            bits = self._rng.integers(2, size=(1 + n_flips, n_cases), dtype=np.int8)
            bits[0] = 0  # what was observed comes first
        self.signs = 1.0 - 2 * bits
        if signs is not None and groups is not None:
            # Being exhaustive spares the fitted tails, which no sum of flips has.
            self._cases, self.signs = groups % signs.shape[1], signs
            self.exhaustive = True

        self.n_sets = len(hypotheses)
        ways: dict[Hashable, tuple[Way, tuple[int, ...]]] = {}
        shared: dict[Hashable, dict[int, Sequence[int]]] = defaultdict(dict)
        for key, (members, pool) in enumerate(hypotheses):
            for name, way in self._ways(members, pool):
                ways[name, pool], shared[name, pool][key] = (way, pool), members
        blocks = (self._block(*ways[name], shared[name]) for name in ways)
        self.blocks = [part for b in blocks if b and b.contrasts for part in b.parts()]

    def prepare(self, make: Callable[["FlipDesign", Block], Result]) -> list[Result]:
        """What `make` gives for each block, which is kept for the next layer."""
        if make not in self._prepared:
            self._prepared[make] = [make(self, block) for block in self.blocks]
        return self._prepared[make]

    def _count_columns(self, rows: np.ndarray) -> list[int]:
        if (key := digest(rows)) not in self._counts:
            self._counts[key] = [count_columns(f, rows) for f in self._features]
        return self._counts[key]

    def _ways(
        self, members: Sequence[int], pool: Sequence[int]
    ) -> Iterator[tuple[Hashable, Way]]:
        """Each way to test the `members`, under a name that those who share it have."""
        features, groups = self._features, self._groups
        rows = np.flatnonzero(np.any([features[f].present for f in members], axis=0))
        if len(rows) < 3:
            return
        counts = self._count_columns(rows)
        wide = sorted(
            (f for f in pool if counts[f] >= MAX_LEVELS), key=counts.__getitem__
        )
        name = digest(rows), *(f for f in wide if f in members)
        if groups is None:
            others = [f for f in wide if f not in members and self._conditional]
            if not others:
                yield name, Way(rows, np.zeros_like(self._cases), self._cases, False)
                return
            # Centring projects out the widest feature, whose levels become the cases.
            if (f := others[-1]) not in self._absorbing:
                cells = values_of(features[f]) + 1
                self._absorbing[f] = cells, _bundle(cells, self._rng)
            yield (*name, "within", f), Way(rows, *self._absorbing[f], False)
            return
        n_varying = max(count_varying(features[f], groups, rows) for f in members)
        if n_varying:
            yield (*name, "within"), Way(rows, groups, self._cases, False)
        n_groups = count_distinct(groups[rows])
        if n_varying < max(n_groups / 4, min(n_groups / 2, FEW_GROUPS)):
            own = members if n_varying else ()
            yield (*name, "between", *own), Way(rows, groups, self._cases, True)

    def _block(
        self, way: Way, pool: Sequence[int], sets: dict[int, Sequence[int]]
    ) -> Block | None:
        """The block, or None if its features have too many levels."""
        tested = {f for members in sets.values() for f in members}
        counts = self._count_columns(way.rows)
        has_cells = not way.between and way.cells.any()
        features = {
            f: self._features[f] for f in pool if f in tested or self._conditional
        }
        for f in set(features) - tested if has_cells else ():
            if not count_varying(features[f], way.cells, way.rows):
                del features[f]
        sketched = {f for f in tested if counts[f] >= MAX_LEVELS}
        if (
            sum(N_CONTRASTS if f in sketched else counts[f] for f in features)
            > MAX_COLUMNS
        ):
            return None
        return Block(way, features, sets, sketched, self._conditional, self._rng)
