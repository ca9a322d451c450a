"""
Why pairs are not independent
=============================

Can the 4,950 pairs of 100 stimuli be tested as 4,950 observations?

No: each stimulus is in 99 of them, and one that lies far out makes all 99 long. Here
the responses are pure noise, so a valid test calls a feature significant in at most 5%
of runs.
"""

# %%
# The feature is meaningless, and one stimulus in ten has it. Each of 400 runs draws new
# noise, which we pass as one more layer.
import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from scipy.spatial.distance import pdist

from sklearn_mlem.analysis import layer_profile

X = np.arange(100)[:, None] < 10
runs = np.random.default_rng(0).normal(size=(400, 100, 30))
profile = layer_profile(X, runs, axis=0, random_state=0)
pvalues = {
    "Pairs as observations": [
        stats.linregress(pdist(X), pdist(y) ** 2, alternative="greater").pvalue
        for y in runs
    ],
    "Sign flips of stimuli": profile["pvalue"],
}

# %%
# A valid test stays on or under the diagonal.
figure, ax = plt.subplots(figsize=(6.5, 4), layout="constrained")
for name, values in pvalues.items():
    rate = np.mean(np.less(values, 0.05))
    ax.ecdf(values, label=f"{name}: {rate:.0%} at p < 0.05")
ax.axline((0, 0), slope=1, color="0.5", linestyle=":", label="An exact test")
ax.set(xlim=(0, 0.2), ylim=(0, 0.65))
ax.set(xlabel="Threshold on p", ylabel="Share of runs with a false positive")
ax.legend(loc="upper left")
plt.show()

# %%
# The verdict, ``significant``, also allows for the number of tests in the table.
print(profile["significant"].sum(), "of the 400 runs are significant.")
