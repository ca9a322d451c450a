"""Tell images and sounds from texts, by their look alone."""

import os
import re

_SUFFIXES = {
    "images": re.compile(r"\.(avif|bmp|gif|jpe?g|p[bgp]m|png|tiff?|webp)$", re.I),
    "sounds": re.compile(r"\.(aiff?|flac|m4a|mp3|ogg|opus|sph|wav)$", re.I),
}


def kind_of_file(value: object) -> str | None:
    """Whether `value` is named like a file of "images" or of "sounds"."""
    name = str(value) if isinstance(value, str | os.PathLike) else ""
    return next((kind for kind, end in _SUFFIXES.items() if end.search(name)), None)
