"""
Is it the same code? (simulated)
================================

A feature can matter equally in two layers, and still move their units in different
directions. Importances cannot tell, because distances do not depend on direction.
"""

# %%
# Two features of one strength
# ----------------------------
# In seven simulated layers, number always shifts the same units in the same way. The
# direction of tense turns by 30° from each layer to the next.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_mlem.analysis import layer_profile, transfer_profile
from sklearn_mlem.plot import TransferDisplay

rng = np.random.default_rng(0)
features = pd.DataFrame(rng.random((400, 2)) < 0.5, columns=["number", "tense"])
number, tense = 3 * features.to_numpy().T
angles = np.radians(30 * np.arange(7))

responses = rng.normal(size=(400, 7, 20))
responses[:, :, 0] += number[:, None]
responses[:, :, 1] += np.outer(tense, np.cos(angles))
responses[:, :, 2] += np.outer(tense, np.sin(angles))

profile = layer_profile(features, responses, random_state=0)
profile.pivot(index="feature", columns="layer", values="importance").round(2)

# %%
# Their directions
# ----------------
# The *alignment* is the cosine between a feature's directions in two layers, with the
# noise taken out.

transfer = transfer_profile(features, responses, random_state=0)
TransferDisplay(transfer).plot()
plt.show()

# %%
# Number keeps one code throughout. The code of tense in layer 0 is unrelated to that in
# layer 3, and is reversed in layer 6.

first = transfer.query("feature == 'tense' and layer_a == 0 and layer_b > 0")
first.set_index("layer_b")[["alignment", "ci_low", "ci_high", "significant"]].round(2)
