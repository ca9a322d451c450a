"""
Which features does each layer of BERT care about?
==================================================

We give BERT 520 short sentences, and ask how much each linguistic feature moves their
representations apart, layer by layer. An untrained BERT is the control.
"""

# %%
# The stimuli are a table with a row for each sentence and a column for each feature.
import matplotlib.pyplot as plt

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.analysis import decoding_profile, layer_profile, model_profile
from sklearn_mlem.datasets import make_short_sentences
from sklearn_mlem.plot import ProfileDisplay

data = make_short_sentences()
data.features.set_axis(data.sentences).sample(4, random_state=0).transpose()

# %%
# The profile
# -----------
# A sentence's response is its [CLS] vector. Layer 0 is left out, since [CLS] has not
# yet seen the sentence there. ``items`` says which word carries each feature, so that
# no feature is credited with the likeness of a word to itself.
layers = range(1, 13)
bert = HFActivationExtractor("google-bert/bert-base-uncased", cache=True)
responses = bert.transform_layers(data.sentences, layers)

options = {"labels": layers, "random_state": 0}
profile = layer_profile(
    data.features, responses, items=data.words, confidence=0.95, **options
)
shown = ["clause_type", "subject_type", "tense", "subject_number"]
decoding = decoding_profile(data.features[shown], responses, **options)
ProfileDisplay(profile, decoding=decoding).plot(features=shown)
plt.show()

# %%
# Whether the sentence is a question matters most. Tense hardly shapes the first layers,
# and rises in layer 5. A classifier sees none of this: it reads each feature almost
# perfectly from every layer. ``significant`` says that an effect holds for new
# sentences made of these words, and ``significant_items`` that it holds for new words.
profile.merge(decoding, on=["layer", "feature"]).query("feature == 'tense'")[
    ["layer", "importance", "significant", "significant_items", "auc"]
].set_index("layer").round(4)

# %%
# What did training add?
# ----------------------
# Random weights already separate sentences whose words differ, so a high importance
# alone does not show that the model has learned a feature. What sets the trained model
# apart is that its importances change with depth.
untrained = HFActivationExtractor(bert.model, untrained=True, cache=True)
models = {"trained": bert, "untrained": untrained}
control = model_profile(
    data.features, data.sentences, models, items=data.words, random_state=0
)
ProfileDisplay(control).plot(features=shown)
plt.show()
