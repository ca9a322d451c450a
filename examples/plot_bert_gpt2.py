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
shared = {"pooling": "mean", "cache": True}
models = {
    "GPT-2": HFActivationExtractor("openai-community/gpt2", **shared),
    "BERT": HFActivationExtractor("google-bert/bert-base-uncased", **shared),
}

# %%
# Look at the activations first
# -----------------------------
# A Euclidean distance follows the units that vary most, so we ask how much of a
# layer's variance its five most variable units hold.

figure, ax = plt.subplots(figsize=(6, 3.4), layout="constrained")
for (name, extractor), marker in zip(models.items(), "os", strict=True):
    variances = np.sort(extractor.transform_layers(data.sentences).var(axis=0))
    share = variances[:, -5:].sum(axis=1) / variances.sum(axis=1)
    ax.plot(share, marker=marker, label=name)
ax.set(title="The five most variable of 768 units", xlabel="Layer", xticks=range(13))
ax.set(ylabel="Share of the variance", ylim=(0, 1))
ax.spines[["top", "right"]].set_visible(False)
ax.legend(frameon=False)
plt.show()

# %%
# In GPT-2's last layer, five units hold most of the variance, and the distances would
# describe little else. We therefore give every unit the same variance, in both models.
# As a ``response_transformer``, the scaler is fitted on each training fold, and learns
# nothing from the sentences that are held out.
#
# Compare the profiles
# --------------------

profile = model_profile(
    data.features,
    data.sentences,
    models,
    estimator=MLEMRegressor(response_transformer=StandardScaler()),
    items=data.words,
    random_state=0,
)
ProfileDisplay(profile).plot()
plt.show()
# sphinx_gallery_thumbnail_number = 2

# %%
# The type of clause leads in every layer of both models. The type of subject fades in
# BERT's last layers, where tense passes it, while GPT-2 keeps it to the end.

chosen = profile[profile["feature"].isin(["subject_type", "tense"])]
chosen.pivot(index=["feature", "model"], columns="layer", values="importance").round(2)
