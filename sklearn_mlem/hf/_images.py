"""From any image to 8-bit RGB, by the rules in doc/media.rst, and on to responses."""

import math
import re
from collections.abc import Callable
from functools import cache, cached_property
from reprlib import repr as brief
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image, ImageColor, ImageOps

from .._checks import check_option
from .._inputs.tables import as_numpy
from ..exceptions import InputError
from ._checkpoint import first_sentence, model_error
from ._estimator import Runtime
from ._media import (
    Clip,
    Decoded,
    MediaCheckpoint,
    MediaItem,
    MediaReader,
    Pick,
    Unusable,
    decoding,
    is_path,
    split_rows,
)

_FORMS = "a path, a PIL image or an array of pixels"
_PIXELS_IN_A_TOKEN = 16 * 16
_LIKE_VIT = ("vit", "vit_mae", "vit_msn", "deit", "ijepa", "dinov3_vit")
# The learned tokens that are not patches.
_CLASS_TOKEN = re.compile(r"(cls_token|class_embedding)$")
_OTHER_TOKENS = re.compile(r"(distillation_token|register_tokens)$")


class ImageStates(NamedTuple):
    """The hidden states of one image."""

    # Each is (tokens, units) or (channels, height, width).
    shapes: list[tuple[int, ...]]
    patches: slice = slice(None)  # among the tokens
    class_token: int | None = None


class ImageCheckpoint(MediaCheckpoint):
    """A vision transformer or a convolutional network."""

    PREPROCESSOR = ("image_processor", "ImageProcessingMixin")
    KIND, LOADER = "images", "AutoImageProcessor"

    @property
    def vision_config(self) -> Any:
        """The configuration of the part that reads images."""
        return getattr(self.skeleton, "config", self.config)

    @property
    def ends_in_norm(self) -> bool:
        """Whether it is ViT, or a close copy."""
        return self.vision_config.model_type in _LIKE_VIT

    @property
    def class_comes_last(self) -> bool:
        """Whether the class token follows the patches, as in Llama 4."""
        return self.vision_config.model_type == "llama4_vision_model"

    def hidden_states(self, trunk: Any, inputs: torch.Tensor, **extra: Any) -> list:
        """Show a masked autoencoder all of its patches, in their order."""
        if trunk.config.model_type == "vit_mae":
            trunk.config.mask_ratio = 0.0
            # It sorts the patches by this noise.
            order = torch.arange(trunk.embeddings.patch_embeddings.num_patches)
            extra["noise"] = order.to(inputs.device).float().expand(len(inputs), -1)
        return super().hidden_states(trunk, inputs, **extra)

    @cached_property
    def states(self) -> Callable[[tuple[int, ...]], ImageStates]:
        """Find the states of an input of some shape, by a pass without weights."""
        return cache(self._trace)

    def _trace(self, shape: tuple[int, ...]) -> ImageStates:
        config = self.vision_config
        # Hiera hides patches only under its head for pretraining.
        shows_all = config.model_type in ("vit_mae", "hiera")
        if hasattr(config, "mask_ratio") and not shows_all:
            raise self._unreadable("it hides and shuffles patches at random")
        skeleton = self.skeleton.eval()
        try:
            with torch.no_grad():
                pixels = torch.empty(1, *shape, device="meta")
                states = self.hidden_states(skeleton, pixels)
            shapes = [tuple(layer.shape[1:]) for layer in states]
        except Exception as error:  # whatever a model raises for an input it rejects
            cause = first_sentence(error).rstrip(".")
            raise self._unreadable(f"pixels of shape {shape} gave: {cause}") from error
        height, width = shape[-2:]
        # A map has the proportions of the image, unless its channels come last.
        if all(
            len(s) == 3 and abs(s[1] * width - s[2] * height) <= 2 * max(height, width)
            for s in shapes
        ):
            return ImageStates(shapes)
        patch = getattr(config, "patch_size", None)
        if config.model_type == "hiera":  # Its patches overlap.
            patch = config.patch_stride[0]
        if not isinstance(patch, int) or any(len(s) != 2 for s in shapes):
            raise self._unreadable("its states are neither patches nor maps")
        n_class, n_others = (
            sum(p.numel() for name, p in skeleton.named_parameters() if at.search(name))
            // shapes[0][1]
            for at in (_CLASS_TOKEN, _OTHER_TOKENS)
        )
        n_leading = n_class + n_others
        fewest, most = (
            rounded(height / patch) * rounded(width / patch)
            for rounded in (math.floor, math.ceil)
        )
        if not fewest <= shapes[0][0] - n_leading <= most or (
            n_leading and len({s[0] for s in shapes}) > 1
        ):
            raise self._unreadable("its patches cannot be told from its other tokens")
        if self.class_comes_last:
            return ImageStates(shapes, slice(-1), -1)
        return ImageStates(shapes, slice(n_leading, None), 0 if n_class else None)

    def _unreadable(self, cause: str) -> Exception:
        remedy = "Pass its activations as responses."
        return model_error(self.name, f"cannot be read, as {cause}. {remedy}")


class ImageReader(MediaReader[ImageCheckpoint]):
    """Reads images. The shapes of the layers are those of the first image."""

    def __init__(self, runtime: Runtime, seed: int | None, pooling: str, colour: str):
        super().__init__(runtime, seed)
        check_option("pooling", pooling, ("auto", "cls", "mean", "flatten"))
        self.pooling = pooling
        try:
            self.background = ImageColor.getcolor(colour, "RGB")
        except (AttributeError, TypeError, ValueError):
            raise InputError(
                "background must be a colour, such as 'white' or '#808080'; got "
                f"{colour!r}.",
                parameter="background",
            ) from None

    def admit_blank(self) -> Self:
        """Take the shapes from an image of the model's usual size."""
        size = getattr(self.checkpoint.vision_config, "image_size", None) or 224
        return self.admit([np.zeros(np.broadcast_to(size, 2), np.uint8)])

    def admit(self, stimuli: Any) -> Self:
        """Check that each image can be decoded."""
        rows = split_rows(stimuli)
        shape: tuple[int, ...] = getattr(as_numpy(stimuli), "shape", ())
        if len(shape) == 3 and shape[2] <= 4:
            raise InputError(
                f"stimuli has the shape of one image, {shape}. Wrap it in a list.",
                parameter="stimuli",
            )
        for i, row in enumerate(rows):
            image = row[0] if len(row) == 1 else row
            item = MediaItem(i, image, decode_image, (self.background,))
            if not is_path(image) and not isinstance(image, Image.Image | np.ndarray):
                raise item.error(f"must be {_FORMS}; got {brief(image)}.")
            self.stimuli.append(Clip(item.inspect(self.checksum).digest))
            self.items.setdefault(self.stimuli[-1].digest, item)
        checkpoint, pooling = self.checkpoint, self.pooling
        self.shape = self._pixel_values(self.stimuli[0].digest).shape
        self.cost = math.prod(self.shape[1:]) / _PIXELS_IN_A_TOKEN
        self.states = checkpoint.states(self.shape)
        if pooling == "cls" and self.states.class_token is None:
            raise InputError(
                f"{checkpoint.name} has no class token. Use pooling='mean' or "
                "'flatten'.",
                parameter="pooling",
            )
        automatic = "mean" if self.states.class_token is None else "cls"
        self.pooling = automatic if pooling == "auto" else pooling
        self.widths = [
            math.prod(s) if pooling == "flatten" else s[1] if len(s) == 2 else s[0]
            for s in self.states.shapes
        ]
        self.layers = range(len(self.widths))
        return self

    def key(self) -> dict[str, object]:
        """The pooling."""
        shape = {"shape": self.shape} if self.pooling == "flatten" else {}
        return {"pooling": self.pooling, **shape}

    def length(self, stimulus: Clip) -> int:
        """One image."""
        return 1

    def preprocess(self, digest: str) -> np.ndarray:
        """The pixel values, (channels, height, width)."""
        values = self._pixel_values(digest)
        if self.pooling == "flatten" and values.shape != self.shape:
            raise self.items[digest].error(
                f"reaches the model with the shape {values.shape}, and row 0 with "
                f"{self.shape}. Give images of one size, or use pooling='mean'.",
                "pooling",
            )
        return values

    def _pixel_values(self, digest: str) -> np.ndarray:
        # One at a time, as some processors pad an image to the size of its neighbours.
        image = Image.fromarray(self.items[digest].load(digest).values)
        output = self.checkpoint.preprocessor(image, return_tensors="pt")
        values = output["pixel_values"]
        if (n_tiles := math.prod(values.shape[:-3])) > 1:
            raise self.items[digest].error(
                f"is cut into {n_tiles} tiles for {self.checkpoint.name}, so no one "
                "state stands for it. Shrink it to one tile, or choose another model.",
                "model",
            )
        return values.flatten(end_dim=max(values.ndim - 4, 0))[0].numpy()

    def pool(self, states: torch.Tensor, picks: list[Pick]) -> torch.Tensor:
        """Pool every image of the batch, each of which is picked once."""
        if self.pooling == "flatten":
            return states.flatten(1).float()
        if self.pooling == "cls":
            # A view would keep all the tokens in memory.
            return states[:, self.states.class_token].to(torch.float32, copy=True)
        if states.ndim == 4:
            return states.mean(dim=(2, 3), dtype=torch.float32)
        return states[:, self.states.patches].mean(dim=1, dtype=torch.float32)


def decode_image(source: Any, background: tuple[int, int, int]) -> Decoded:
    """The pixels as a viewer shows them, (height, width, 3)."""
    with decoding(source, "images", "PNG or JPEG"):
        if isinstance(source, np.ndarray):
            image = _from_array(source)
        elif is_path(source):
            with Image.open(source) as file:
                # A camera's JPEG may hold a preview after the photograph.
                if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":
                    raise Unusable("has several frames. Save the one that you mean.")
                image = _from_image(file)
        else:
            image = _from_image(source)
        if image.has_transparency_data:
            behind = Image.new("RGBA", image.size, background)
            image = Image.alpha_composite(behind, image.convert("RGBA"))
        pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    if not pixels.size:
        raise Unusable("has no pixels. Remove the row.")
    return Decoded(pixels)


def _from_image(image: Any) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if not image.mode.startswith(("I", "F")):
        return image
    # Pillow would clip these at 255, and leave the image white.
    pixels = np.asarray(image)
    # It opens some 16-bit files in its 32-bit mode.
    if image.mode == "I" and pixels.min() >= 0 and pixels.max() < 2**16:
        pixels = pixels.astype(np.uint16)
    plain = _from_array(pixels)
    if "transparency" in image.info:
        plain.putalpha(_from_array(pixels != image.info["transparency"]))
    return plain


def _from_array(pixels: np.ndarray) -> Image.Image:
    shape = pixels.shape
    if len(shape) not in (2, 3) or shape[2:] > (4,) or not pixels.size:
        raise Unusable(
            f"has the shape {shape}. An image is (height, width), or (height, width, "
            "channels) with up to 4 channels."
        )
    pixels = pixels if pixels.dtype == np.uint8 else _eight_bits(pixels)
    return Image.fromarray(pixels[..., 0] if shape[2:] == (1,) else pixels)


def _eight_bits(pixels: np.ndarray) -> np.ndarray:
    kind, low, high = pixels.dtype.kind, pixels.min(), pixels.max()
    if kind == "u" and pixels.itemsize == 2:
        if 0 < high < 256:
            raise Unusable(
                f"has 16 bits but no value above {high}, so it would be black. Convert "
                "it to 8 bits, or scale it to 65535."
            )
        # The high byte, which is what Pillow keeps of a 16-bit file in colour.
        return (pixels >> 8).astype(np.uint8)
    if kind in "iu" and low >= 0 and high < 256:
        return pixels.astype(np.uint8)
    # Arithmetic can overshoot by less than half a level.
    if kind in "bf" and low > -0.5 / 255 and high < 1 + 0.5 / 255:
        return np.rint(pixels * np.float32(255)).astype(np.uint8)
    raise Unusable(
        f"has {pixels.dtype} values from {low:.4g} to {high:.4g}. Give floats from 0 "
        "to 1, or integers from 0 to 255. The extractor normalises them itself."
    )
