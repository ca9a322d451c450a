"""Activations from Hugging Face models of text, images and sound.

torch and transformers are imported when a model is first used, not before.
"""

from ._audio_extractor import HFAudioExtractor
from ._extractor import HFActivationExtractor
from ._image_extractor import HFImageExtractor

__all__ = ["HFActivationExtractor", "HFAudioExtractor", "HFImageExtractor"]
