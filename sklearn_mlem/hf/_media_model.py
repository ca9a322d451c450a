"""What can be known of a model of images or of sounds without its weights."""

import json
import math
import re
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
import transformers

from ._checkpoint import Checkpoint, first_sentence, model_error
from ._kinds import kind_of_model, wrong_model

# The learned tokens that come before the patches.
_CLASS_TOKEN = re.compile(r"(cls_token|class_embedding)$")
_OTHER_TOKENS = re.compile(r"(distillation_token|register_tokens)$")
# wav2vec 2.0 has no limit of its own, but its time grows with the square of the
# length, and its first convolution alone gives 6.6 MB a second.
_MAX_SECONDS = 120


class MediaCheckpoint(Checkpoint):
    """A model of images or of sounds, or the part of a larger one that reads them."""

    # What it reads, and where a processor with a tokenizer keeps its preprocessor.
    KIND: ClassVar[str]
    PART: ClassVar[str]

    @classmethod
    def check_kind(cls, name: str, config: Any) -> None:
        """Refuse a model of another kind of stimuli."""
        if kind_of_model(config) != cls.KIND:
            raise wrong_model(name, config, cls.KIND)

    @classmethod
    def unpack(cls, model: Any) -> Any:
        """Check a loaded pair's kind, and take the preprocessor out of a processor."""
        if not (isinstance(model, tuple | list) and len(model) == 2):
            return model
        network, processor = model
        if hasattr(network, "config"):
            name = getattr(network, "name_or_path", "") or type(network).__name__
            cls.check_kind(name, network.config)
        return network, getattr(processor, cls.PART, processor)

    def model_class(self, head: str) -> Any:
        """The class that loads the model without a head."""
        if type(self.config) in transformers.MODEL_MAPPING or self.trust_remote_code:
            return transformers.AutoModel
        saved = (self.config.architectures or [""])[0]
        saved = saved if self.loaded is None else type(self.loaded).__name__
        return getattr(transformers, saved, transformers.AutoModel)

    def trunk(self, model: Any) -> Any:
        """The vision tower, the encoder of an encoder-decoder, or the base model."""
        base = model.base_model
        if model.config.is_encoder_decoder:
            return base.encoder if hasattr(base, "encoder") else base.get_encoder()
        return getattr(base, "vision_model", base)

    def preprocessing(self) -> dict[str, object]:
        """The preprocessor's class and settings, for the cache's key."""
        settings = json.loads(self.preprocessor.to_json_string())
        settings.pop("processor_class", None)
        return {"class": type(self.preprocessor).__name__, "settings": settings}


class Layout(NamedTuple):
    """The hidden states of one image."""

    # Each is (tokens, units) or (channels, height, width).
    shapes: list[tuple[int, ...]]
    n_leading: int  # the tokens before the patches
    has_class_token: bool


class ImageCheckpoint(MediaCheckpoint):
    """A vision transformer or a convolutional network."""

    PREPROCESSOR = ("image_processor", "ImageProcessingMixin")
    KIND, PART = "images", "image_processor"

    @staticmethod
    def read_preprocessor(name: str, config: Any, options: dict) -> Any:
        """Load the image processor."""
        ImageCheckpoint.check_kind(name, config)
        return transformers.AutoImageProcessor.from_pretrained(name, **options)

    @property
    def vision_config(self) -> Any:
        """The configuration of the part that reads images."""
        return getattr(self.skeleton, "config", self.config)

    def layout(self, shape: tuple[int, ...]) -> Layout:
        """Find the states of an input of this shape, by a pass without weights."""
        if shape not in self._layouts:
            self._layouts[shape] = self._trace(shape)
        return self._layouts[shape]

    @cached_property
    def _layouts(self) -> dict[tuple[int, ...], Layout]:
        return {}

    def _trace(self, shape: tuple[int, ...]) -> Layout:
        if hasattr(self.vision_config, "mask_ratio"):
            raise self._unreadable("it hides and shuffles patches at random")
        skeleton = self.skeleton.eval()
        try:
            with torch.no_grad():
                pixels = torch.empty(1, *shape, device="meta")
                output = skeleton(pixels, output_hidden_states=True, return_dict=True)
            shapes = [tuple(states.shape[1:]) for states in output.hidden_states]
        except Exception as error:  # whatever a model raises for an input it rejects
            cause = first_sentence(error).rstrip(".")
            raise self._unreadable(f"pixels of shape {shape} gave: {cause}") from error
        height, width = shape[-2:]
        # A map has the proportions of the image, unless its channels come last.
        if all(
            len(s) == 3 and abs(s[1] * width - s[2] * height) <= 2 * max(height, width)
            for s in shapes
        ):
            return Layout(shapes, 0, False)
        patch = getattr(self.vision_config, "patch_size", None)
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
        return Layout(shapes, n_leading, n_class > 0)

    def _unreadable(self, cause: str) -> Exception:
        remedy = "Pass its activations as responses."
        return model_error(self.name, f"cannot be read, as {cause}. {remedy}")


class AudioCheckpoint(MediaCheckpoint):
    """wav2vec 2.0 and its kin, or Whisper's encoder. Lengths are in samples."""

    PREPROCESSOR = ("feature_extractor", "SequenceFeatureExtractor")
    KIND, PART = "sounds", "feature_extractor"

    @classmethod
    def check_kind(cls, name: str, config: Any) -> None:
        """Also refuse a model of sounds whose frames cannot be placed in time."""
        super().check_kind(name, config)
        # SEW squeezes the frames of its convolutions once more.
        plain = hasattr(config, "conv_stride") and not hasattr(config, "squeeze_factor")
        if not plain and config.model_type != "whisper":
            raise model_error(
                name,
                "is built like neither wav2vec 2.0 nor Whisper, so the times of its "
                "frames are not known. Pass its activations as responses.",
            )

    @staticmethod
    def read_preprocessor(name: str, config: Any, options: dict) -> Any:
        """Load the feature extractor."""
        AudioCheckpoint.check_kind(name, config)
        return transformers.AutoFeatureExtractor.from_pretrained(name, **options)

    @property
    def rate(self) -> int:
        """The samples in a second."""
        return self.preprocessor.sampling_rate

    @cached_property
    def window(self) -> int | None:
        """The length to which Whisper pads every recording."""
        is_whisper = self.config.model_type == "whisper"
        return self.preprocessor.n_samples if is_whisper else None

    @property
    def max_seconds(self) -> float:
        """The longest recording that is read."""
        return self.window / self.rate if self.window else _MAX_SECONDS

    @cached_property
    def hop(self) -> int:
        """The step from one frame to the next."""
        if self.window:
            return self.window // self.config.max_source_positions
        return math.prod(self.config.conv_stride)

    @cached_property
    def shortest(self) -> int:
        """The samples that the first frame needs. Frame 0 lies at half of them."""
        if self.window:
            return 1  # Whisper's frames are centred on multiples of the hop.
        kernels, strides = self.config.conv_kernel, self.config.conv_stride
        return 1 + sum((k - 1) * math.prod(strides[:i]) for i, k in enumerate(kernels))

    def n_frames(self, length: int) -> int:
        """The frames of a recording, without those of any padding."""
        return (length - self.shortest) // self.hop + 1
