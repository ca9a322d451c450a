"""
From "represented" to "used"
============================

In "The sister near the ladies waits", the verb takes its number from the subject. Where
does GPT-2 represent that number, and where does it read it when it chooses the verb?
"""

# %%
# The pairs
# ---------
# Each of eight items comes with six verbs, and with its subject and its attractor in
# both numbers. We end each sentence at the verb, which makes it much quicker to score.

import matplotlib.pyplot as plt

from sklearn_mlem.behavior import intervention_profile
from sklearn_mlem.datasets import make_agreement_pairs
from sklearn_mlem.plot import InterventionDisplay

words = ["subject", "preposition", "attractor"]
pairs = make_agreement_pairs().dropna(subset=words)
for name in "sentence_good", "sentence_bad":
    pairs[name] = pairs[name].str.rstrip(".")
pairs[["sentence_good", "sentence_bad", *words]].iloc[:24:6]

# %%
# The intervention
# ----------------
# At one layer and one word at a time, we move the model's state from the subject's own
# number to the other one. If the model reads number there, it will prefer the good verb
# less.

profile = intervention_profile(
    "openai-community/gpt2",
    pairs,
    "subject_number",
    at=words,
    features=["attractor_number"],
    layers=range(1, 12),
    groups="item",
    random_state=0,
)
InterventionDisplay(profile).plot(title="The subject's number in GPT-2")
plt.show()

# %%
# Where the two part
# ------------------
# From layer 2 on, the subject and the preposition both represent number. Its use moves
# from the one to the other, and then to the attractor, where the verb is predicted.

columns = ["word", "importance", "effect", "control", "accuracy_before", "accuracy"]
profile.loc[profile["layer"] == 11, columns].round(2)

# %%
# In layer 11, number explains most of the subject's distances, and a swap there changes
# almost nothing. It is a small part of the attractor's distances, and a swap there
# reverses the model's choice. Random steps of the same length, the control, do not.
#
# The pale cells on the right are no proof that number is unused in those places. They
# say only that this one direction, changed in this one place, has little effect.
