"""
Is a feature in a few units, or spread over many?
=================================================

If single units carry the features, an MLEM of one unit predicts its distances well. If
the code is distributed, only an MLEM of many units does. We first build a layer of each
kind, to learn what they look like, and then turn to BERT.
"""

# %%
# Two codes with one geometry
# ---------------------------
# In the local layer, 9 of 200 units each follow one feature. The distributed layer is a
# rotation of it, so all distances, and the whole layer's R², are the same.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import ortho_group

from sklearn_mlem import HFActivationExtractor, analysis, plot
from sklearn_mlem.datasets import make_short_sentences

rng = np.random.default_rng(0)
codes = rng.integers(2, size=(300, 3))
features = pd.DataFrame(codes, columns=["a", "b", "c"]).astype("category")
local = rng.normal(size=(300, 200))
local[:, :9] += 4 * np.repeat(codes, 3, axis=1)
toy = {"local": local, "distributed": local @ ortho_group.rvs(200, random_state=0)}

plot.UnitScoreDisplay(
    analysis.unit_profile(features, toy, random_state=0),
    profile=analysis.layer_profile(features, toy, random_state=0),
    curve=analysis.top_units_curve(features, toy, random_state=0),
).plot(xlabel="Code")
plt.show()

# %%
# A local code has outliers that reach the whole layer's R². The number of outliers says
# little without their height, since any skewed distribution has some.
#
# BERT
# ----
data, layers = make_short_sentences(), range(1, 13)
responses = HFActivationExtractor(cache=True).transform_layers(data.sentences, layers)
options = {"items": data.words, "labels": layers, "random_state": 0}

units = analysis.unit_profile(data.features, responses, **options)
profile = analysis.layer_profile(data.features, responses, **options)
curve = analysis.top_units_curve(data.features, responses, **options)
plot.UnitScoreDisplay(units, profile=profile, curve=curve).plot()
plt.show()

# %%
# From layer 4 on, the median unit explains little, yet the best ones come close to the
# whole layer. In every layer, a selection of the best units does better than all 768.
# Units are ranked on the training folds only.
plot.TopUnitsDisplay(curve).plot()
plt.show()

# %%
# Do units specialise?
# --------------------
# We cluster the units of layer 5 by their importances. A cluster of one colour is a
# population that is selective for one feature.
clusters = analysis.cluster_units(units.query("layer == 5"), random_state=0)
plot.UnitClusterDisplay(clusters).plot()
plt.show()
analysis.summarize_clusters(clusters).round(2)
