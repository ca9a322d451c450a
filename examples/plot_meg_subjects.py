"""
From MEG epochs to a time course (simulated)
============================================

When does each feature of a word shape the response?

These recordings are simulated. Ten subjects read the same 40 words in each of four
blocks. Length is encoded from 80 ms and animacy from 280 ms; gender never is. Each
subject has sensor patterns of their own, and loses other trials to artefacts.
"""

# %%
# The recordings
# --------------
# Each subject has MNE's ``Epochs``, whose metadata give the word and the block of
# each trial.

import matplotlib.pyplot as plt
import mne
import numpy as np
import pandas as pd

from sklearn_mlem import analysis, neuro, plot

rng = np.random.default_rng(0)
words = pd.DataFrame(
    {
        "length": rng.integers(3, 11, size=40),
        "animacy": rng.permutation(40) < 20,
        "gender": rng.permutation(40) < 20,
    },
    index=[f"word {k}" for k in range(40)],
)
times, n_sensors = np.arange(-10, 65) / 100, 30


def bump(onset, duration):
    return np.sin(np.pi * np.clip((times - onset) / duration, 0, 1))


def simulate_subject():
    order = np.concatenate([rng.permutation(words.index) for _ in range(4)])
    trials = pd.DataFrame({"word": order, "block": np.arange(160) // 40})
    shown = words.loc[order]
    data = rng.normal(size=(160, n_sensors, len(times)))
    for values, course in [
        (shown["length"] / 12, bump(0.08, 0.24)),
        (shown["animacy"] / 4, bump(0.28, 0.28)),
    ]:
        data += np.einsum("i,s,t->ist", values, rng.normal(size=n_sensors), course)
    info = mne.create_info(n_sensors, 100, "mag")
    epochs = mne.EpochsArray(1e-13 * data, info, tmin=-0.1, metadata=trials)
    return epochs.drop(rng.choice(160, rng.integers(1, 6), replace=False))


with mne.use_log_level("warning"):
    subjects = [simulate_subject() for _ in range(10)]
print([len(epochs) for epochs in subjects])

# %%
# From trials to distances
# ------------------------
# The word is the condition and the block is the run. Each window of 40 ms gets a
# matrix of crossnobis distances between the words, in which noisy sensors count for
# less. Its labels say in which order that subject's features must be.

features, distances = [], []
for epochs in subjects:
    word, block = epochs.metadata["word"], epochs.metadata["block"]
    precision = neuro.NoiseNormalizer().fit(epochs, conditions=word).precision_
    windows = neuro.windows(epochs, width=0.04, step=0.02, average=True)
    distances.append(neuro.crossnobis(windows, word, block, precision=precision))
    features.append(words.loc[word.unique()])

# %%
# The test across subjects
# ------------------------
# Each subject gets an MLEM in each window. The test flips the signs of whole subjects,
# and joins neighbouring windows into clusters. ``significant`` speaks of new subjects
# who read these words.

profile, each = analysis.group_profile(
    features, distances, adjacency="line", return_subjects=True, random_state=0
)
found = profile.query("significant")
found.groupby("feature")["layer"].agg(["min", "max"])

# %%
# The first significant time comes earlier with more subjects, so it is no measure of an
# onset. ``latencies`` gives the time at which a curve reaches half of its peak.

encoded = each[each["feature"].isin(found["feature"])]
analysis.latencies(encoded, random_state=0).features.round(3)

# %%
# The MLEM's R² reaches the noise ceiling, so the subjects share nothing that the
# features leave unexplained.

ceiling = analysis.noise_ceiling(distances, random_state=0)
display = plot.TimeCourseDisplay(profile, ceiling=ceiling)
display.plot(xlabel="Time (s)", title="Simulated MEG")
plt.show()
