"""
Do clusters of sentences nest inside each other?
================================================

If one feature separates sentences far more than the next, its clusters should hold the
next one's clusters. We look for such a hierarchy in BERT: by eye, and then by a number.
"""

# %%
# The MLEM orders the features
# ----------------------------
# Among nine features, one would not know which to colour a map by. The most important
# ones of a layer are the levels of its hierarchy.
import matplotlib.pyplot as plt
import pandas as pd

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.analysis import hierarchy_profile, mds_embedding
from sklearn_mlem.datasets import make_relative_clauses, make_short_sentences
from sklearn_mlem.plot import MDSDisplay, NestingDisplay

bert, layers = HFActivationExtractor(cache=True), range(1, 13)
data = make_short_sentences()
responses = bert.transform_layers(data.sentences, layers)

levels = hierarchy_profile(
    data.features, responses, items=data.words, labels=layers, random_state=0
)
order = levels.query("layer == 11")["feature"].tolist()
print(order)

# %%
# The first sets the colour, the second the shade and the third the marker.
display = MDSDisplay(mds_embedding(responses, labels=layers), data.features[order])
display.plot(layers=[11])
plt.show()

# %%
# Questions stand apart from the first layer on. The shades, which are the tenses, are
# mixed in layer 1 and have parted in layer 5.
display.plot(layers=[1, 5, 9])
plt.show()

# %%
# A number for the nesting
# ------------------------
# A plane distorts 768 dimensions, as the stress says, so we also measure in the full
# space. The nesting of a level is the chance that, inside a cluster of the level above,
# a sentence is nearer to one that shares this level's feature than to one that does
# not. Chance is 0.5, and a perfect tree has 1 at every level. A hierarchy is as good as
# its weakest level, and must be better than the reversed one.
eleventh = {11: responses[:, layers.index(11)]}
pd.concat(
    {
        name: hierarchy_profile(data.features, eleventh, order=features)
        for name, features in {"by importance": order, "reversed": order[::-1]}.items()
    }
).round(2)

# %%
# Where does structure emerge?
# ----------------------------
# Now take 300 sentences whose relative clause is attached to the subject or to the
# object. Where it is attached forms no cluster in the first layers, and then it does.
data = make_relative_clauses()
features = data.features.sample(300, random_state=0)
responses = bert.transform_layers([data.sentences[i] for i in features.index], layers)

order = ["subject_number", "attachment_site", "verb_lemma"]
nesting = hierarchy_profile(features, responses, order=order, labels=layers)
NestingDisplay(nesting).plot()
plt.show()
