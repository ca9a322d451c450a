"""Any image as 8-bit RGB, by the rules in doc/media.rst."""

from reprlib import repr as brief
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageOps

from .._inputs.tables import as_numpy
from ..exceptions import InputError
from ._sources import Decoded, Source, Unusable, decoding, is_path, split_rows

_FORMS = "a path, a PIL image or an array of pixels"


def image_sources(stimuli: Any, background: str) -> list[Source]:
    """Each row's image, which is yet to be decoded."""
    try:
        colour = ImageColor.getcolor(background, "RGB")
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "background must be a colour, such as 'white' or '#808080'; got "
            f"{background!r}.",
            parameter="background",
        ) from None
    rows = split_rows(stimuli)
    shape: tuple[int, ...] = getattr(as_numpy(stimuli), "shape", ())
    if len(shape) == 3 and shape[2] <= 4:
        raise InputError(
            f"stimuli has the shape of one image, {shape}. Wrap it in a list.",
            parameter="stimuli",
        )
    sources = []
    for i, row in enumerate(rows):
        image = row[0] if len(row) == 1 else row
        sources.append(Source(i, image, decode_image, (colour,)))
        if not is_path(image) and not isinstance(image, Image.Image | np.ndarray):
            raise sources[-1].error(f"must be {_FORMS}; got {brief(image)}.")
    return sources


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
