"""New subjects and new items, contrasts of groups, latencies and group searchlights."""

import weakref

import nibabel
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.spatial.distance import cdist, pdist

from sklearn_mlem import DistanceMatrix, neuro
from sklearn_mlem.analysis import (
    group_contrast,
    group_profile,
    latencies,
    layer_profile,
)
from sklearn_mlem.exceptions import InputError


def study(n_items, effect, n_layers=40, n_subjects=8):
    """Subjects who share the geometry of their items, which they see twice."""
    rng, shown = np.random.default_rng(0), np.tile(range(n_items), 2)
    geometry = rng.normal(size=(n_layers, n_items, 4))
    geometry[:, ::2, 0] += effect
    y = (geometry @ rng.normal(size=(n_subjects, n_layers, 4, 12))).swapaxes(1, 2)
    y = y[:, shown] + rng.normal(size=(n_subjects, len(shown), n_layers, 12))
    return pd.DataFrame({"f": shown % 2 == 0}), shown, y


@pytest.mark.parametrize(
    ("n_items", "own_trials"), [(24, False), (24, True), (140, True)]
)
def test_a_random_label_of_shared_items_does_not_hold_for_new_ones(n_items, own_trials):
    rng, shares = np.random.default_rng(1), []
    for effect, n_layers in (0, 60), (3, 6):
        table, shown, y = study(n_items, effect, n_layers, 6)
        words = np.char.add("w", shown.astype(str))
        if own_trials:  # each lacks other items, and has an order of their own
            kept = [rng.permutation(np.flatnonzero(shown != k)) for k in range(len(y))]
            table, words = [table.iloc[k] for k in kept], [words[k] for k in kept]
            y = [own[k] for own, k in zip(y, kept, strict=True)]
        profile = group_profile(table, y, items=words, statistic="weight")
        assert (profile["pvalue_items"] >= profile["pvalue"]).all()
        assert (profile["n_items"] == n_items - own_trials).all()
        shares.append((profile[["pvalue", "pvalue_items"]] < 0.05).mean().tolist())
    assert shares[0][0] > 0.25
    assert shares[0][1] <= 0.1
    assert shares[1] == [1, 1]


def test_copies_of_one_subject_get_that_subjects_test_by_items():
    table, shown, y = study(24, 1, 12)
    params = {"items": shown, "random_state": 0}
    alone = layer_profile(table, y[0], **params)["pvalue_items"]
    group = group_profile(table, [y[0]] * 10, **params)
    expected = np.maximum(alone, group["pvalue"])
    assert_allclose(group["pvalue_items"], expected, atol=0.06)


def test_items_come_by_feature_and_by_subject():
    table, shown, y = study(24, 3, 2)
    table["g"] = np.arange(48) < 24
    forms = [{"f": shown}, [{"f": shown}] * 8, {k: {"f": shown} for k in range(8)}]
    first, *rest = (group_profile(table, y, items=f, random_state=0) for f in forms)
    assert first["pvalue_items"].isna().tolist() == [False, True] * 2
    assert first["significant_items"][::2].all()
    for profile in rest:
        assert_frame_equal(profile, first)
    with pytest.raises(InputError, match=r"subject 1: items must have one value"):
        group_profile(table, y[:2], items=[shown, shown[1:]])


def test_conditions_are_items_where_the_data_show_them():
    table, shown, y = study(24, 0.5, 4)
    names, rng = np.char.add("w", shown.astype(str)), np.random.default_rng(0)
    params = {"statistic": "weight", "random_state": 0}
    assert "pvalue_items" not in group_profile(table, y, **params)
    scores = pd.DataFrame({"x": rng.normal(size=48)})
    assert "pvalue_items" not in group_profile(scores, y, groups=shown // 3, **params)
    assert "pvalue_items" not in group_profile(table, y, items={}, **params)
    named = table.assign(condition=names)
    expected = group_profile(named, y, items=names, **params)
    assert_frame_equal(group_profile(named, y, **params), expected)

    # Matrices in orders of their own are matched by their labels.
    expected = group_profile(table[:24], y[:, :24, 0], items=names[:24], **params)
    orders = [np.arange(24), *(rng.permutation(24) for _ in y[1:])]
    tables = [table.iloc[k].set_axis(names[k]) for k in orders]
    matrices = [
        DistanceMatrix(pdist(own[k, 0]), names[k])
        for own, k in zip(y, orders, strict=True)
    ]
    found = group_profile(tables, matrices, **params)
    assert_allclose(found["pvalue_items"], expected["pvalue_items"])


def as_each(weights, first=0, layers=None):
    """A table like group_profile's, of weights by subject, layer and feature."""
    n, n_layers, n_features = weights.shape
    layers = range(n_layers) if layers is None else layers
    axes = range(first, first + n), layers, list("fgh"[:n_features])
    index = pd.MultiIndex.from_product(axes, names=["subject", "layer", "feature"])
    values = {"weight": weights.ravel(), "importance": weights.ravel()}
    return pd.DataFrame(values, index).reset_index()


def test_contrasts_agree_with_scipy():
    rng = np.random.default_rng(0)
    a, b, age = *rng.normal(size=(2, 24, 5, 2)), rng.normal(size=24)
    two = group_contrast(as_each(a), as_each(b, 24))
    assert_allclose(two["difference"], (a - b).mean(axis=0).ravel())
    assert_allclose(two["pvalue"], stats.ttest_ind(a, b).pvalue.ravel(), atol=0.03)
    paired = group_contrast(as_each(a, 101), as_each(b, 101)[::-1])
    assert_allclose(paired["pvalue"], stats.ttest_rel(a, b).pvalue.ravel(), atol=0.03)
    assert [t.attrs["choices"]["paired"] for t in (two, paired)] == [False, True]
    assert_frame_equal(group_contrast(as_each(a), as_each(b), paired=False), two)
    a[:, 0, 0] += 2 * age
    related = group_contrast(as_each(a), covariate=pd.Series(age)[::-1])
    assert_allclose(related["slope"], np.polyfit(age, a.reshape(24, -1), 1)[0])
    assert related["significant"].tolist() == [True] + [False] * 9


def test_a_cluster_of_a_contrast_has_one_sign_and_skips_what_is_missing():
    a, b = np.random.default_rng(0).normal(size=(2, 14, 12, 1))
    a[:, 2:6] += 2
    a[:, 6:10] -= 2
    a[3, 11] = np.nan
    table = group_contrast(as_each(a), as_each(b, 14), adjacency="line")
    assert table["significant"][:11].tolist() == [False] * 2 + [True] * 8 + [False]
    assert table.iloc[11, 4:].isna().all()
    few = group_contrast(as_each(a[:3]), as_each(b[:3], 14))
    assert few["significant"].isna().all()


def test_a_noisier_group_has_other_importances_but_the_same_weights():
    rng, table = np.random.default_rng(0), pd.DataFrame({"f": np.arange(40) < 20})

    def each(noise, effect):
        y = noise * rng.normal(size=(10, 40, 60, 20))
        y[:, :20] += effect * rng.choice([-1, 1], (10, 1, 60, 20))
        return group_profile(table, y, statistic="weight", return_subjects=True)[1]

    a, noisier, weaker = each(1, 0.8), each(1.3, 0.8), each(1, 0.5)
    as_weights = (t.assign(raw_weight=t["importance"]) for t in (a, noisier))
    shares = [
        (group_contrast(*both, paired=False)["pvalue"] < 0.05).mean()
        for both in [(a, noisier), (a, weaker), as_weights]
    ]
    assert shares[0] <= 0.1 < 0.9 < min(shares[1:])


@pytest.mark.parametrize("searches", [False, True], ids=["regions", "searchlight"])
def test_equalising_does_not_make_a_noisier_group_differ(searches):
    rng, table = np.random.default_rng(0), pd.DataFrame({"f": np.arange(40) < 20})
    mask = nibabel.Nifti1Image(np.ones((3, 2, 2)), np.eye(4))

    def each(noise):
        y = noise * rng.normal(size=(12, 3, 2, 2, 40))
        y[:, 0, 0, :, :20] += 5
        images = {k: nibabel.Nifti1Image(own, np.eye(4)) for k, own in enumerate(y)}
        if searches:
            return neuro.volume_searchlight(
                table, images, mask, 9, return_subjects=True
            ).each
        subjects = [neuro.regions(image, mask) for image in images.values()]
        return group_profile(table, subjects, return_subjects=True)[1]

    a, b = each(2), each(1)
    found = group_contrast(a, b, paired=False, random_state=0)
    assert_allclose(found[["weight_a", "weight_b"]], 2 * 5**2, rtol=0.1)
    assert not found["significant"].any()
    equalised = (own.drop(columns="raw_weight") for own in (a, b))
    assert group_contrast(*equalised, paired=False)["significant"].all()


EACH = as_each(np.random.default_rng(0).normal(size=(4, 3, 1)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "either a second table b, or a covariate"),
        ({"covariate": {0: 1, 1: 2, 3: 5}}, "no number for the subjects 2. Its keys"),
        ({"covariate": dict.fromkeys(range(4), 1)}, "must vary"),
        ({"b": EACH}, "lists number all subjects alike. Set paired=True"),
        ({"b": EACH[3:]}, "subject 1, but others differ"),
        ({"b": EACH[:9], "paired": True}, "has the subject 3"),
        ({"b": EACH.query("layer > 0")}, "has the layer 0"),
        ({"b": pd.concat([EACH, EACH])}, "two rows for"),
        ({"b": EACH.drop(columns="subject")}, "return_subjects=True"),
    ],
)
def test_a_contrast_names_what_is_wrong(given, message):
    with pytest.raises(InputError, match=message):
        group_contrast(EACH, **given)


def test_latencies_find_planted_times_and_none_in_noise():
    rng, times = np.random.default_rng(0), np.arange(0, 500, 10)
    centres = np.array([200, 300]) + 10 * rng.normal(size=(16, 1, 2))
    y = 0.05 * rng.normal(size=(16, 50, 3))
    y[..., :2] += np.exp(-(((times[:, None] - centres) / 50) ** 2) / 2)
    result = latencies(as_each(y, layers=times)[::-1])
    found = result.features.set_index("feature").loc[["f", "g", "h"]]
    assert_allclose(found["onset"], [141, 241, np.nan], atol=6)
    assert_allclose(found["peak"], [200, 300, np.nan], atol=10)
    assert found.loc["h"].isna().all()
    gap = result.differences.query("a == 'g'").iloc[0]
    assert 85 < gap["onset_low"] < 100 < gap["onset_high"] < 115
    late = latencies(as_each(y, layers=times).query("layer >= 170")).features
    assert late["onset"].isna().tolist() == [True, False, True]
    few = latencies(as_each(y[:4, :, :2], layers=times)).features
    assert_allclose(few["onset"], [141, 241], atol=15)
    with pytest.raises(InputError, match="times as labels"):
        latencies(EACH.astype({"layer": str}))


AFFINE, ROWS = np.diag([3.0, 3, 3, 1]), np.arange(48)
X = pd.DataFrame({"face": ROWS % 2 == 0, "other": ROWS % 4 < 2})
MASK = nibabel.Nifti1Image(np.ones((5, 4, 3)), AFFINE)


@pytest.fixture
def betas():
    values = np.random.default_rng(0).normal(size=(8, 5, 4, 3, 48))
    values[:, 1, 1, 1] += 2 * X["face"].to_numpy()
    return values


def images(betas):
    return {f"s{k}": nibabel.Nifti1Image(own, AFFINE) for k, own in enumerate(betas)}


def test_a_group_searchlight_is_the_group_profile_of_its_spheres(betas):
    params = {"groups": ROWS // 8, "items": ROWS % 16, "random_state": 0}
    params |= {"return_subjects": True}
    result = neuro.volume_searchlight(
        X, images(betas), MASK, 3, standardize=False, adjacency="faces", **params
    )
    near = cdist(result.voxels, result.voxels) <= 1
    subjects = {
        f"s{k}": dict(enumerate(own.reshape(60, 48)[units].T for units in near))
        for k, own in enumerate(betas)
    }
    profile, each = group_profile(X, subjects, adjacency=near, **params)
    assert_frame_equal(result.table, profile)
    assert_frame_equal(result.each, each)
    assert result.maps["significant"]["face"].get_fdata()[1, 1, 1] == 1
    assert not result.maps["significant"]["other"].get_fdata().any()
    alone = neuro.volume_searchlight(X, images(betas)["s0"], MASK, 3, random_state=0)
    assert alone.maps["z"]["face"].get_fdata()[1, 1, 1] > 3


def test_a_group_searchlight_holds_one_subject_at_a_time(betas, monkeypatch):
    read, held = neuro._searchlight._responses, []

    def watched(*args):
        assert all(earlier() is None for earlier in held)
        y, units = read(*args)
        held.append(weakref.ref(y))
        return y, units

    monkeypatch.setattr(neuro._searchlight, "_responses", watched)
    betas[2, 4, 3, 2] = np.nan
    given = images(betas) | {"s7": nibabel.Nifti1Image(betas[7, ..., 6:], AFFINE)}
    tables = dict.fromkeys(given, X) | {"s7": X[6:]}
    maps = neuro.volume_searchlight(tables, given, MASK, 3, random_state=0).maps
    assert len(held) == 8
    assert maps["n_subjects"]["face"].get_fdata()[4, 3, 1:].tolist() == [8, 7]
    assert np.isnan(maps["pvalue"]["face"].get_fdata()).sum() == 1
    assert np.nansum(maps["significant"]["face"].get_fdata()) == 7


def test_a_group_searchlight_on_a_surface():
    points = np.array([[k, k % 2, 0] for k in range(20)])
    mesh = points, np.array([[k, k + 1, k + 2] for k in range(18)])
    y = np.random.default_rng(0).normal(size=(9, 48, 20))
    y[..., 10] += 3 * X["face"].to_numpy()
    subjects = dict(enumerate(y))
    table = neuro.surface_searchlight(X, subjects, mesh, 2, random_state=0).table
    assert table.query("significant")["layer"].tolist() == [8, 9, 10, 11, 12]
    with pytest.raises(InputError, match=r"subject 3: .* 20 vertices, but .* 19"):
        neuro.surface_searchlight(X, subjects | {3: y[3, :, 1:]}, mesh, 2)


def test_subjects_on_different_grids_are_named(betas):
    moved = nibabel.Nifti1Image(betas[0], np.diag([2.0, 2, 2, 1]))
    cut = nibabel.Nifti1Image(betas[0, 1:], AFFINE)
    for odd, cause in (moved, "different affines"), (cut, r"shape \(4, 4, 3\)"):
        with pytest.raises(InputError, match=f"subject 'odd': .*{cause}.* one grid"):
            neuro.volume_searchlight(X, images(betas) | {"odd": odd}, MASK, 3)
    with pytest.raises(InputError, match="for several subjects"):
        neuro.volume_searchlight(X, images(betas)["s0"], MASK, 3, statistic="weight")
