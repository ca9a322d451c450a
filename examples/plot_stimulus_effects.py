"""
Uneven noise, and stimulus effects
==================================

What does an MLEM make of a level that is noisier, or quieter, than the rest?

The paper's model takes a difference in spread for a difference in position. The default
model does not, because it has *stimulus effects*: a term for how far each stimulus lies
from all the others. These simulated responses show the two side by side.
"""

# %%
# One stimulus in five has a rare level. In the first study that level has the same mean
# as the others. In the second it is shifted by 0.5 on each of 50 units, so that its
# true weight is 50 × 0.5² = 12.5. In both, we vary the level's noise.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_mlem import MLEMRegressor
from sklearn_mlem.analysis import layer_profile

rng = np.random.default_rng(0)
X = pd.DataFrame({"rare": np.arange(2000) < 400})
noise = rng.normal(size=(2000, 50))
spreads = np.linspace(0.6, 1.4, 9)


def responses(shift, spread):
    return np.where(X, shift + spread * noise, noise)


figure, axes = plt.subplots(1, 2, figsize=(8, 3.4), sharey=True, layout="constrained")
models = {
    "The paper's model": (MLEMRegressor(stimulus_effects=False), "#D55E00", "^"),
    "The default model": (MLEMRegressor(), "#0072B2", "o"),
}
for ax, shift in zip(axes, (0, 0.5), strict=True):
    for name, (model, color, marker) in models.items():
        weights = [model.fit(X, responses(shift, s)).coef_[0] for s in spreads]
        ax.plot(spreads, weights, color=color, marker=marker, label=name)
    ax.axhline(50 * shift**2, color="0.4", linestyle=":", label="The true weight")
    ax.set(title=f"A shift of {shift}", xlabel="The level's noise, over the others'")
    ax.spines[["top", "right"]].set_visible(False)
axes[0].set_ylabel("Fitted weight")
axes[0].legend(frameon=False)
plt.show()

# %%
# The paper's model gives a noisy level a large weight although it has no effect, and a
# quiet level no weight although it has one. Here is the noisiest level without a
# shift. Only the default model gets its importance right. The verdict is right in both,
# because the test does not rest on the fit.
tables = {
    name: layer_profile(X, responses(0, 1.4), estimator=model, random_state=0)
    for name, (model, _, _) in models.items()
}
pd.concat(tables).droplevel(1)[["importance", "significant"]].round(3)
