"""
What did fine-tuning change?
============================

DistilBERT has a version that was fine-tuned to tell positive from negative film
reviews (SST-2). We give both models the same sentences. We ask first in which layers
they part, and then which features the tuned model has given up.
"""

# %%
# Where do the models part?
# -------------------------
# The similarity of two layers is the correlation of their distances between sentences.
# A feature's share is the part of it that only this feature accounts for.

import matplotlib.pyplot as plt

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.analysis import contrast_profile, decoding_profile, layer_similarity
from sklearn_mlem.datasets import make_short_sentences
from sklearn_mlem.plot import ProfileDisplay, SimilarityDisplay

data = make_short_sentences()
name = "distilbert/distilbert-base-uncased"
base, tuned = (
    HFActivationExtractor(model, pooling="mean", cache=True).transform_layers(
        data.sentences
    )
    for model in (name, f"{name}-finetuned-sst-2-english")
)

similarity = layer_similarity(base, tuned, data.features)
SimilarityDisplay(similarity).plot(top=1, names=("base", "tuned"))
plt.show()

# %%
# Up to layer 4, the two models have nearly the same geometry, and the type of clause
# accounts for most of it. The tuned model's last two layers are unlike any layer of the
# base model.

same = similarity.query("layer_a == layer_b and feature == 'clause_type'")
same.set_index("layer_a")[["similarity", "ci_low", "ci_high", "share"]].round(3)

# %%
# Which features changed?
# -----------------------
# A contrast tests the difference between a feature's importances in the two models.
# Above zero, the feature matters more in the base model.

contrast = contrast_profile(
    data.features, base, tuned, items=data.words, random_state=0
)
ProfileDisplay(contrast).plot(ylabel="Importance, base minus tuned")
plt.show()
# sphinx_gallery_thumbnail_number = 2

# %%
# The type of clause loses most. Its loss is significant in the early layers too,
# although it is small there: two models that are so alike have nearly the same sampling
# error, which cancels. In the last layer, tense and the subject's number and type have
# lost nearly all of their importance as well.

columns = ["importance_a", "importance_b", "difference", "significant"]
contrast.query("layer == 6").set_index("feature")[columns].round(3)

# %%
# Is the feature gone?
# --------------------
# An importance is relative to a layer's whole variance, so a feature can lose it by
# being dwarfed. A decoder still reads the type of clause from the tuned model's last
# layer. Fine-tuning has changed what shapes the distances, and has not erased the
# feature.

decoding = decoding_profile(data.features, tuned[:, 6], random_state=0)
decoding.set_index("feature")[["auc"]].round(3)
