"""From images to the input of a vision model, and from its states to responses."""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image

from .._checks import check_option
from ..exceptions import InputError
from ._media_model import ImageCheckpoint
from ._media_reader import Clip, MediaReader, Pick
from ._pixels import image_sources

_POOLINGS = ("auto", "cls", "mean", "flatten")
_PIXELS_IN_A_TOKEN = 16 * 16


class ImageReader(MediaReader):
    """Images that have been checked, with the layout of their states."""

    checkpoint: ImageCheckpoint

    def __init__(
        self, checkpoint: ImageCheckpoint, stimuli: Any, pooling: str, background: str
    ):
        check_option("pooling", pooling, _POOLINGS)
        self.checkpoint, self.clips, self.sources = checkpoint, [], {}
        for source in image_sources(stimuli, background):
            digest = source.inspect().digest
            self.clips.append(Clip(digest))
            self.sources.setdefault(digest, source)
        self.shape = self._pixel_values(self.clips[0].digest).shape
        self.cost = math.prod(self.shape[1:]) / _PIXELS_IN_A_TOKEN
        self.layout = checkpoint.layout(self.shape)
        if pooling == "cls" and not self.layout.has_class_token:
            raise InputError(
                f"{checkpoint.name} has no class token. Use pooling='mean' or "
                "'flatten'.",
                parameter="pooling",
            )
        automatic = "cls" if self.layout.has_class_token else "mean"
        self.pooling = automatic if pooling == "auto" else pooling
        self.widths = [
            math.prod(s) if pooling == "flatten" else s[1] if len(s) == 2 else s[0]
            for s in self.layout.shapes
        ]

    def key(self) -> dict[str, object]:
        """The preprocessing and the pooling."""
        shape = {"shape": self.shape} if self.pooling == "flatten" else {}
        key = {"images": self.checkpoint.preprocessing(), "pooling": self.pooling}
        return {**key, **shape}

    def length(self, clip: Clip) -> int:
        """One image."""
        return 1

    def preprocess(self, digest: str) -> np.ndarray:
        """The pixel values, (channels, height, width)."""
        values = self._pixel_values(digest)
        if self.pooling == "flatten" and values.shape != self.shape:
            raise self.sources[digest].error(
                f"reaches the model with the shape {values.shape}, and row 0 with "
                f"{self.shape}. Give images of one size, or use pooling='mean'.",
                "pooling",
            )
        return values

    def _pixel_values(self, digest: str) -> np.ndarray:
        # One at a time, as some processors pad an image to the size of its neighbours.
        image = Image.fromarray(self.sources[digest].load(digest).values)
        output = self.checkpoint.preprocessor(image, return_tensors="pt")
        return output["pixel_values"][0].numpy()

    def pool(self, states: torch.Tensor, picks: list[Pick]) -> torch.Tensor:
        """Pool every image of the batch, each of which is picked once."""
        if self.pooling == "flatten":
            return states.flatten(1).float()
        if self.pooling == "cls":
            # A view would keep all the tokens in memory.
            return states[:, 0].to(torch.float32, copy=True)
        if states.ndim == 4:
            return states.mean(dim=(2, 3), dtype=torch.float32)
        return states[:, self.layout.n_leading :].mean(dim=1, dtype=torch.float32)
