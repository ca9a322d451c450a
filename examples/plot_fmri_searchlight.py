"""
From fMRI betas to a map and to regions (simulated)
===================================================

Where does each feature of an object shape the response?

These images are simulated. Eight subjects see 16 objects in each of eight runs. A
region on the left encodes animacy, and one on the right encodes size.
"""

# %%
# The images
# ----------
# Each subject has a 4D image with the beta of each object in each run, and ``trials``
# has a row for each of its volumes. All betas of a run share some noise.

import matplotlib.pyplot as plt
import nibabel
import numpy as np
import pandas as pd
from nilearn import image, plotting

from sklearn_mlem import MLEMRegressor, analysis, neuro, plot

rng = np.random.default_rng(0)
objects = pd.DataFrame({"animate": np.arange(16) < 8, "size": np.arange(16) % 4 + 1})
run, condition = np.divmod(np.arange(128), 16)
trials = objects.loc[condition].reset_index(drop=True)

shape = 22, 18, 7
affine = nibabel.affines.from_matvec(3 * np.eye(3), [-31.5, -25.5, -9])
places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def ellipsoid(centre, radii):
    inside = np.linalg.norm((places - centre) / radii, axis=-1) <= 1
    return nibabel.Nifti1Image(inside.astype(np.uint8), affine)


mask = ellipsoid([0, 0, 0], [30, 24, 11])
regions = {"left": ellipsoid([-15, 6, 0], 7), "right": ellipsoid([15, -6, 0], 7)}


def simulate_subject():
    betas = rng.normal(size=(*shape, 128)) + rng.normal(size=(*shape, 8))[..., run]
    for name, values in ("left", trials["animate"]), ("right", trials["size"] / 3):
        pattern = 0.6 * rng.normal(size=shape) * regions[name].get_fdata()
        betas += pattern[..., None] * values.to_numpy()
    return nibabel.Nifti1Image(betas, affine)


subjects = [simulate_subject() for _ in range(8)]

# %%
# A searchlight in one subject
# ----------------------------
# ``groups`` is the run of each beta, and ``items`` is its condition. The maps show
# the importance wherever it is ``significant``, a verdict that is corrected for all
# spheres and features.

design = {"groups": run, "items": condition, "random_state": 0}
result = neuro.volume_searchlight(trials, subjects[0], mask, radius=6, **design)
figure, axes = plt.subplots(1, 2, figsize=(9, 3))
for feature, ax in zip(trials, axes, strict=True):
    found = image.math_img(
        "np.where(significant == 1, importance, 0)",
        significant=result.maps["significant"][feature],
        importance=result.maps["importance"][feature],
    )
    view = {"display_mode": "z", "cut_coords": [0], "black_bg": False, "vmin": 0}
    drawn = plotting.plot_stat_map(found, mask, axes=ax, cmap="viridis", **view)
    drawn.add_contours(mask, levels=[0.5], colors="grey")
    ax.set_title(f"Importance of {feature!r} (simulated)")

# %%
# At each feature's peak, ``significant_items`` says that it holds for new objects too.

peaks = result.table.loc[result.table.groupby("feature")["importance"].idxmax()]
peaks[["feature", "importance", "score", "significant", "significant_items"]]

# %%
# Regions across subjects
# -----------------------
# Each region of each subject gives a matrix of crossnobis distances between the
# objects.

distances = [
    neuro.crossnobis(neuro.regions(betas, regions), condition, run)
    for betas in subjects
]
profile, each = analysis.group_profile(
    objects, distances, return_subjects=True, random_state=0
)
ceiling = analysis.noise_ceiling(distances, random_state=0)
plot.RegionDisplay(each, profile=profile, ceiling=ceiling).plot(title="Simulated fMRI")
plt.show()

# %%
# The distances of one subject's left region, beside those of the fitted MLEM, show the
# two blocks of animate and inanimate objects.

left = distances[0]["left"]
mlem = MLEMRegressor().fit(objects, left)
plot.DistanceDisplay.from_estimator(mlem, objects, left, title="Simulated fMRI")
plt.show()
