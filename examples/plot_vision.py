"""
What does a vision model see in a shape?
========================================

An MLEM needs only a table of features and a response to each stimulus, so it is not
tied to text. We draw simple shapes, and follow their features through DINOv2, a
vision transformer that was trained without labels.
"""

# %%
# The stimuli
# -----------
# Shape and colour are categories. Size and position are numbers, so their differences
# are graded. "control" is a coin toss that leaves no trace in the image. The shapes
# keep away from the edges, which DINOv2's preprocessing crops.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from sklearn_mlem import HFImageExtractor
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.plot import ProfileDisplay

rng = np.random.default_rng(0)
n = 80
sides = {"triangle": 3, "square": 4, "disc": 60}
features = pd.DataFrame(
    {
        "shape": rng.choice(list(sides), n),
        "colour": rng.choice(["tomato", "royalblue", "gold"], n),
        "size": rng.uniform(14, 30, n),
        "position": rng.uniform(38, 74, n),
        "control": rng.choice(["heads", "tails"], n),
    }
)


def draw(stimulus):
    image = Image.new("RGB", (112, 112), "dimgrey")
    circle = (stimulus.position, 56, stimulus.size)
    ImageDraw.Draw(image).regular_polygon(
        circle, sides[stimulus.shape], fill=stimulus.colour
    )
    return image


images = [draw(stimulus) for stimulus in features.itertuples()]
fig, axes = plt.subplots(2, 8, figsize=(8, 2.1), layout="constrained")
for ax, image in zip(axes.flat, images, strict=False):
    ax.imshow(image)
    ax.set_axis_off()

# %%
# The responses
# -------------
# The extractor takes paths, PIL images or arrays, and gives each the checkpoint's own
# preprocessing. We keep the class token of each of the 12 blocks: it is the vector in
# which the model sums up the image.

extractor = HFImageExtractor("facebook/dinov2-small", pooling="cls")
responses = extractor.transform_layers(images, layers=range(1, 13))
print("Images, layers and units:", responses.shape)

# %%
# The profile
# -----------

profile = layer_profile(
    features, responses, labels=range(1, 13), confidence=0.95, random_state=0
)
ProfileDisplay(profile).plot(top=None, log=False, title="DINOv2's class token")
plt.show()
# sphinx_gallery_thumbnail_number = 2

# %%
# The early layers sort the images by colour and the late ones by shape. Size and
# position count for little, and the control for nothing. (An importance can exceed 1:
# with its main feature permuted, a model does worse than predicting the mean.)

profile.groupby("feature").agg(
    peak=("importance", "max"), significant_layers=("significant", "sum")
).round(3)
