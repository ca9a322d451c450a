"""
Interactions between features
=============================

Do the effects of two features add up?

A diagonal MLEM assumes so: a pair that differs on two features is as far apart as the
two weights together. That holds when each feature has directions of its own. It fails
when units code for a combination, as in these synthetic responses.
"""

# %%
# Some units tell the four combinations of number and gender apart, and all equally.
# Tense has units of its own.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_score

from sklearn_mlem import MLEMRegressor

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.random((300, 3)) < 0.5, columns=["number", "gender", "tense"])
y = rng.normal(scale=0.15, size=(300, 20))
y[:, :4] += np.eye(4)[2 * X["number"] + X["gender"]]
y[:, 4] += X["tense"]

# %%
# ``interactions=True`` learns the full matrix W. Its negative entry says that differing
# on both number and gender adds no more than differing on one.
folds = KFold(5, shuffle=True, random_state=0)
figure, axes = plt.subplots(1, 2, figsize=(8, 3.6), layout="constrained")
for ax, interactions in zip(axes, [False, True], strict=True):
    model = MLEMRegressor(interactions=interactions)
    score = cross_val_score(model, X, y, cv=folds).mean()
    matrix = model.fit(X, y).metric_matrix_
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-3.5, vmax=3.5)
    for (row, column), value in np.ndenumerate(matrix):
        ax.text(column, row, f"{value:z.1f}", ha="center", va="center")
    ax.set_xticks(range(3), X.columns)
    ax.set_yticks(range(3), X.columns)
    ax.set_title(f"{interactions=}\nheld-out R² = {score:.2f}")
figure.colorbar(image, ax=axes, label="Entry of W")
plt.show()
