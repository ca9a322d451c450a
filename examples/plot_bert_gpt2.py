"""
Do BERT and GPT-2 represent the same features?
==============================================

Both models have 12 layers of 768 units. BERT reads a sentence in both directions and
GPT-2 from left to right. We give them the same sentences and compare their profiles.
"""

# %%
# Pool both models alike
# ----------------------
# By default BERT is read at ``[CLS]`` and GPT-2 at its last token. A difference could
# then come from the pooling, so we take the mean over the tokens in both.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.preprocessing import StandardScaler

from sklearn_mlem import HFActivationExtractor, MLEMRegressor
from sklearn_mlem.analysis import model_profile
from sklearn_mlem.datasets import make_short_sentences
from sklearn_mlem.plot import ProfileDisplay

data = make_short_sentences()
names = {"BERT": "google-bert/bert-base-uncased", "GPT-2": "openai-community/gpt2"}
models = {
    label: HFActivationExtractor(name, pooling="mean", cache=True)
    for label, name in names.items()
}

# %%
# Look at the units first
# -----------------------
# A Euclidean distance follows the units that vary most.

fig, ax = plt.subplots(figsize=(6, 3.2), layout="constrained")
for (label, extractor), marker in zip(models.items(), "os", strict=True):
    variances = np.sort(extractor.transform_layers(data.sentences).var(axis=0))[1:]
    share = variances[:, -5:].sum(axis=1) / variances.sum(axis=1)
    ax.plot(range(1, 13), share, marker=marker, label=label)
ax.set(xlabel="Layer", ylabel="Share of the variance", ylim=(0, 1), xticks=range(1, 13))
ax.set_title("The five most variable of 768 units")
ax.spines[["top", "right"]].set_visible(False)
_ = ax.legend(frameon=False, loc="center right")

# %%
# From layer 3 on, five units hold about 90% or more of GPT-2's variance, so its raw
# distances would describe those five alone. We give every unit the same variance. As a
# ``response_transformer``, the scaler is fitted on each training fold, with no leak.
#
# Compare the profiles
# --------------------

estimator = MLEMRegressor(response_transformer=StandardScaler())
profile = model_profile(
    data.features, data.sentences, models, estimator=estimator, random_state=0
)
ProfileDisplay(profile).plot(top=5)
plt.show()
# sphinx_gallery_thumbnail_number = 2

# %%
# Clause type leads in both models, but for GPT-2's last layer. They part over the
# subject's animacy, which fades with depth in BERT and grows in GPT-2.

animacy = profile[profile["feature"] == "subject_animacy"]
animacy.pivot(index="model", columns="layer", values="importance").round(2)
