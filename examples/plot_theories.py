"""
Which theory is best? (simulated)
=================================

Three theories say how far apart the responses to 60 objects should be. Which predicts
the distances best, and would it win again with other objects and other subjects?
"""

# %%
# The theories
# ------------
# A theory is a table of features, an array with a vector for each stimulus, or a matrix
# of distances. Eight simulated subjects encode the objects' animacy and size, and more
# weakly their shape. None encodes where the objects were shown.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_mlem.analysis import compare_theories
from sklearn_mlem.plot import TheoryDisplay

rng = np.random.default_rng(0)
meaning = pd.DataFrame({"animate": np.arange(60) < 30, "size": rng.random(60)})
shape, place = rng.normal(size=(2, 60, 3))
theories = {"meaning": meaning, "shape": shape, "place": place}

code = np.column_stack([2 * meaning.to_numpy(float), 0.3 * shape])
subjects = code @ rng.normal(size=(8, 5, 40)) + 2 * rng.normal(size=(8, 60, 40))

# %%
# The comparison
# --------------
# All theories are scored on the same held-out pairs, so none gains from having more
# terms. An arrow leads from a theory to each one that it beats.

result = compare_theories(theories, subjects=subjects, random_state=0)
TheoryDisplay(result).plot(title="Simulated subjects")
plt.show()

# %%
# Meaning reaches the noise ceiling, and beats both of its rivals. Shape is encoded too,
# but these objects and subjects are too few to show that it beats place.

columns = ["a", "b", "difference", "ci_low", "ci_high", "significant"]
result.differences[columns].round(3)
