"""
Time-resolved MEG across subjects (simulated)
=============================================

When does each feature begin to shape the response?

These recordings are simulated. Twelve subjects see the same 80 words. Length is encoded
from 80 ms and animacy from 280 ms; gender never is. Each subject has sensor patterns of
their own, so only the geometry is shared.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_mlem import MLEMRegressor
from sklearn_mlem.analysis import group_profile, noise_ceiling
from sklearn_mlem.plot import ProfileDisplay

rng = np.random.default_rng(0)
words = pd.DataFrame(
    {
        "length": rng.integers(3, 11, size=80),
        "animacy": rng.permutation(80) < 40,
        "gender": rng.permutation(80) < 40,
    }
)
times = np.arange(-100, 620, 20)


def bump(onset, duration):
    return np.sin(np.pi * np.clip((times - onset) / duration, 0, 1))


def simulate_subject(n_sensors=60):
    """Epochs of shape (n_stimuli, n_sensors, n_times), in tesla, as MNE holds them."""
    epochs = rng.normal(size=(len(words), n_sensors, len(times)))
    for values, course in [
        (words["length"] / 7, bump(80, 240)),
        (words["animacy"] / 2, bump(280, 280)),
    ]:
        epochs += np.einsum("i,s,t->ist", values, rng.normal(size=n_sensors), course)
    return 1e-13 * epochs


subjects = [simulate_subject() for _ in range(12)]

# %%
# Each subject gets an MLEM at each time. The test flips the signs of whole subjects,
# and is corrected over times and features. It generalises to new subjects, not to new
# words.
profile = group_profile(words, subjects, axis=2, labels=times, random_state=0)
profile.query("pvalue_fwer < 0.05").groupby("feature")["layer"].agg(["min", "max"])

# %%
ProfileDisplay(profile).plot(log=False, xlabel="Time (ms)", title="Simulated MEG")

# %%
# The noise ceiling says whether anything that the subjects share is left to explain.
# It is over all pairs, so the model is scored on all pairs too.
ceiling = noise_ceiling(subjects, axis=2, labels=times)
scores = [
    [MLEMRegressor().fit(words, y).score(words, y) for y in np.moveaxis(epochs, 2, 0)]
    for epochs in subjects
]
figure, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
ax.fill_between(
    times, ceiling["lower"], ceiling["upper"], color="0.85", label="noise ceiling"
)
ax.plot(times, np.mean(scores, axis=0), "k", label="MLEM")
ax.set(xlabel="Time (ms)", ylabel="R² over all pairs", title="Simulated MEG")
ax.legend()
plt.show()
