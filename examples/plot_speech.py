"""
What does a speech model hear in a vowel?
=========================================

We synthesise vowels at several pitches, and follow both features through wav2vec 2.0,
a model that was trained to write down English speech.
"""

# %%
# The stimuli
# -----------
# A voice is a train of pulses, whose rate is the pitch. The mouth filters it, and its
# resonances, called formants, make the vowel. "control" is a coin toss that leaves no
# trace in the sound.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import signal

from sklearn_mlem import HFAudioExtractor
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.plot import ProfileDisplay

rng = np.random.default_rng(0)
n, rate = 80, 16_000
formants = {"ah": (730, 1090, 2440), "ee": (270, 2290, 3010), "oo": (300, 870, 2240)}
features = pd.DataFrame(
    {
        "vowel": rng.choice(list(formants), n),
        "pitch": rng.uniform(90, 220, n),
        "duration": rng.uniform(0.25, 0.4, n),
        "control": rng.choice(["heads", "tails"], n),
    }
)


def speak(stimulus):
    time = np.arange(0, stimulus.duration, 1 / rate)
    harmonics = np.arange(1, rate / 2 / stimulus.pitch)[:, None]
    wave = (np.sin(2 * np.pi * stimulus.pitch * harmonics * time) / harmonics).sum(0)
    radius = np.exp(-np.pi * 90 / rate)  # each resonance is 90 Hz wide
    for hertz in formants[stimulus.vowel]:
        poles = [1, -2 * radius * np.cos(2 * np.pi * hertz / rate), radius**2]
        wave = signal.lfilter([1], poles, wave)
    wave *= signal.windows.tukey(len(wave), 0.3) / abs(wave).max() / 2
    return wave + rng.normal(0, 0.001, len(wave))


sounds = [(speak(stimulus), rate) for stimulus in features.itertuples()]

fig, axes = plt.subplots(1, 3, figsize=(8, 2.4), sharey=True, layout="constrained")
for ax, (vowel, rows) in zip(axes, features.groupby("vowel"), strict=True):
    samples, _ = sounds[rows.index[0]]
    ax.specgram(samples, NFFT=512, Fs=rate, noverlap=480, vmin=-90, cmap="Greys")
    title = f"“{vowel}” at {rows['pitch'].iloc[0]:.0f} Hz"
    ax.set(title=title, xlabel="Time (s)", ylim=(0, 3500))
_ = axes[0].set_ylabel("Frequency (Hz)")

# %%
# The responses
# -------------
# The extractor takes paths, or samples with their rate. The model gives a vector every
# 20 ms, and their mean stands for the sound. Layer 0 is the input of the first block.

extractor = HFAudioExtractor("facebook/wav2vec2-base-960h")
responses = extractor.transform_layers(sounds)
print("Sounds, layers and units:", responses.shape)

# %%
# The profile
# -----------

profile = layer_profile(features, responses, confidence=0.95, random_state=0)
ProfileDisplay(profile).plot(top=None, log=False, title="wav2vec 2.0, mean over time")
plt.show()
# sphinx_gallery_thumbnail_number = 2

# %%
# The vowel dominates the distances up to layer 7, and counts for much less in the last
# layers. Pitch comes second, and is strongest at the input. Duration explains next to
# nothing, since the mean over time all but removes it, and the control nothing. (An
# importance can exceed 1: with its main feature permuted, a model does worse than
# predicting the mean.)

profile.groupby("feature").agg(
    peak=("importance", "max"), significant_layers=("significant", "sum")
).round(3)
