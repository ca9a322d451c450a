"""
A quick start, without torch
============================

Which features make two stimuli's responses differ, and by how much?

The responses here are synthetic, so the true weights are known. Yours would be an array
with a row per stimulus and a column per unit, voxel or sensor.
"""

# %%
# ``X`` is a table of features, and ``y`` the responses. Colour has no effect.
import matplotlib.pyplot as plt

from sklearn_mlem import ConditionalPermutationImportance
from sklearn_mlem.analysis import importance_intervals
from sklearn_mlem.datasets import make_mlem

data = make_mlem(
    120, 4, weights=[1.5, 0.7, 0, 2], n_continuous=1, noise=2, random_state=0
)
X = data.features.set_axis(["animacy", "shape", "colour", "size"], axis=1)
y = data.responses

# %%
# One call cross-validates an MLEM, measures each feature's importance, and tests it.
summary = ConditionalPermutationImportance(random_state=0).fit(X, y).summary()
summary[["weight", "importance", "significant"]].round(3)

# %%
# A weight is what a full difference on the feature adds to the squared distance. Size
# has the largest, but most pairs differ little in size, so animacy matters more.
intervals = importance_intervals(X, y, random_state=0)

figure, (left, right) = plt.subplots(
    1, 2, sharey=True, figsize=(8, 3), layout="constrained"
)
left.barh(summary.index, summary["weight"], label="fitted")
left.plot(data.coef, summary.index, "k|", markersize=24, label="true", clip_on=False)
left.set(xlabel="Weight")
left.invert_yaxis()
left.legend(markerscale=0.5)
right.hlines(summary.index, intervals["ci_low"], intervals["ci_high"])
right.plot(summary["importance"], summary.index, "o")
right.set(xlabel="Importance, with its 95% interval")
plt.show()
