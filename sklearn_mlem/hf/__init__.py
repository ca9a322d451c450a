"""Activations from Hugging Face text models.

torch and transformers are imported when a model is first used, not before.
"""

from ._extractor import HFActivationExtractor

__all__ = ["HFActivationExtractor"]
