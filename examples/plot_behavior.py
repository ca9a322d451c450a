"""
Does BERT use the number that it represents?
============================================

An MLEM says what a layer represents, and a behavioural test says what the model does.
Here one set of sentences gets both. In "The sister near the ladies laughs", the verb
must agree with the *subject*, "sister", and ignore the *attractor*, "ladies".
"""

# %%
# Behaviour
# ---------
# We mask the verb, and ask which of its two forms BERT prefers (Goldberg 2019). We keep
# the four constructions in which the attractor stands between the subject and the verb.

import matplotlib.pyplot as plt

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.behavior import masked_agreement, pair_accuracy
from sklearn_mlem.datasets import make_agreement_pairs
from sklearn_mlem.plot import PairAccuracyDisplay, ProfileDisplay

model = "google-bert/bert-base-uncased"
pairs = make_agreement_pairs()
pairs = pairs[pairs["condition"].str.startswith("across")]
scored = masked_agreement(model, pairs)
accuracy = pair_accuracy(scored, by=["condition", "number_congruence"])
accuracy.round(2)

# %%
# Representation
# --------------
# We read the layers at that same mask, where BERT makes its choice. Reading them at the
# verb would be no test, since its ending gives the number away. Six verbs share each
# masked sentence, which we keep once.

masked = pairs["sentence_good"].str.replace(r"\w+\.$", "[MASK].", regex=True)
stimuli = pairs.assign(masked=masked).drop_duplicates("masked")
layers = range(1, 13)
responses = HFActivationExtractor(model, cache=True).transform_layers(
    [(text, "[MASK]") for text in stimuli["masked"]], layers
)
numbers = ["subject_number", "attractor_number"]
features = stimuli[[*numbers, "subject_gender", "condition"]]
profile = layer_profile(
    features, responses, labels=layers, confidence=0.95, random_state=0
)
profile.pivot(index="feature", columns="layer", values="significant").loc[numbers]

# %%
# Side by side
# ------------

fig, (left, right) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
PairAccuracyDisplay(accuracy).plot(left, title="Behaviour at the mask")
ProfileDisplay(profile).plot(
    right, features=numbers, title="Representation at the mask"
)
plt.show()

# %%
# The two agree. The attractor's number shapes the mask's representation from layer 2
# on. The subject's arrives in the middle layers and stays weaker. And in every
# construction, BERT errs more when the two numbers differ.
#
# This is a parallel, and no proof of a cause. The accuracies' intervals are also on the
# narrow side, because they take pairs that share a masked sentence for independent.
