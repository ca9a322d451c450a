"""
Do BERT and GPT-2 represent the same features?
==============================================

Both models have 12 layers of 768 units. BERT reads a sentence in both directions and
GPT-2 from left to right. We give them the same sentences and compare their profiles,
after removing two things that would make the comparison unfair to GPT-2.
"""

# %%
# Pool both models alike
# ----------------------
# By default BERT is read at ``[CLS]`` and GPT-2 at its last token. A difference could
# then come from the pooling, so we take the mean over the tokens in both.
#
# That mean has a trap. GPT-2 gives the first token of any text a huge state. With
# ``prepend_bos=True``, a start token takes that place and is left out of the mean.
# Without it, the extractor warns us.

import textwrap
import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.preprocessing import StandardScaler

from sklearn_mlem import HFActivationExtractor, MLEMRegressor
from sklearn_mlem.analysis import model_profile
from sklearn_mlem.datasets import make_short_sentences
from sklearn_mlem.plot import ProfileDisplay

data = make_short_sentences()
shared = {"pooling": "mean", "cache": True}
bert = HFActivationExtractor("google-bert/bert-base-uncased", **shared)
gpt2 = HFActivationExtractor("openai-community/gpt2", prepend_bos=True, **shared)
bare = HFActivationExtractor("openai-community/gpt2", **shared)

sample = data.sentences[::7]
text = "The lady near the door appears"
words = [(text, word) for word in text.split()]
with warnings.catch_warnings(record=True) as caught:
    responses = {"GPT-2 without a start token": bare.transform_layers(sample)}
print(textwrap.fill(str(caught[-1].message)))
responses["GPT-2 with a start token"] = gpt2.transform_layers(sample)

# %%
# Look at the activations first
# -----------------------------
# A Euclidean distance follows the units that vary most, so we ask how much of a
# layer's variance its five most variable units hold.

fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
for label, extractor, marker in zip(responses, (bare, gpt2), "os", strict=True):
    norms = np.linalg.norm(extractor.transform_layers(words)[:, 6], axis=1)
    left.plot(text.split(), norms, marker=marker, label=label)
    variances = np.sort(responses[label].var(axis=0))
    right.plot(variances[:, -5:].sum(axis=1) / variances.sum(axis=1), marker=marker)
left.set(title="Each token's state in layer 6", xlabel="Token", ylabel="Norm")
right.set(title="The five most variable of 768 units", xlabel="Layer")
right.set(ylabel="Share of the variance", ylim=(0, 1.02), xticks=range(13))
for ax in (left, right):
    ax.set_ylim(bottom=0)
    ax.spines[["top", "right"]].set_visible(False)
_ = left.legend(frameon=False)

# %%
# Without a start token, the first word outweighs all the others. The mean over a
# sentence is then mostly that one state divided by the number of tokens, so distances
# would measure the sentences' lengths.
#
# A start token cures every layer but the last, which has passed through the model's
# final layer norm. Five units still hold most of the variance there, so we also give
# every unit the same variance. As a ``response_transformer``, the scaler is fitted on
# each training fold, and learns nothing from the sentences that are held out.
#
# Compare the profiles
# --------------------

models = {"GPT-2": gpt2, "BERT": bert}
estimator = MLEMRegressor(response_transformer=StandardScaler())
profile = model_profile(
    data.features, data.sentences, models, estimator=estimator, random_state=0
)
ProfileDisplay(profile).plot(top=4)
plt.show()
# sphinx_gallery_thumbnail_number = 2

# %%
# The type of clause leads in every layer of both models. It fades in BERT's last
# layers, as does the type of subject, while GPT-2 keeps both to the end.

chosen = profile[profile["feature"].isin(["clause_type", "subject_type"])]
chosen.pivot(index=["feature", "model"], columns="layer", values="importance").round(2)
