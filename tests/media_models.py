"""Tiny models of images and sounds, and the plain way to run one stimulus."""

import numpy as np
import torch
import transformers
from PIL import Image

_BLOCKS = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
_VIT = _BLOCKS | {"image_size": 32, "patch_size": 8}
_WAV2VEC = _BLOCKS | {
    "conv_dim": [8] * 7,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
_SETTINGS = {
    "resnet": {"embedding_size": 4, "hidden_sizes": [8, 12], "depths": [1, 1]},
    "convnext": {"num_stages": 2, "hidden_sizes": [8, 12], "depths": [1, 1]},
    "swin": {
        "image_size": 32,
        "embed_dim": 8,
        "depths": [1, 1],
        "num_heads": [2, 2],
        "window_size": 2,
    },
    "hiera": {
        "embed_dim": 8,
        "image_size": [32, 32],
        "depths": [1] * 4,
        "num_heads": [1] * 4,
    },
    "dinov3_vit": _VIT | {"num_register_tokens": 2},
    "yolos": _VIT | {"image_size": [32, 32]},
    "clip": {"vision_config": _VIT, "text_config": _BLOCKS},
    "whisper": {
        "d_model": 16,
        "max_source_positions": 100,
        **{
            f"{part}_{name}": size
            for part in ("encoder", "decoder")
            for name, size in [("layers", 2), ("attention_heads", 2), ("ffn_dim", 32)]
        },
    },
}


def _model(model_type, settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    return transformers.AutoModel.from_config(config).eval()


def tiny_vision(model_type="vit", **preprocessing):
    """A model with random weights, and a processor that gives 32 by 32 pixels."""
    size = {"height": 32, "width": 32}
    # Transformers 5 gives the plain name to the class that needs torchvision.
    name = "ViTImageProcessor" + "Pil" * hasattr(transformers, "ViTImageProcessorPil")
    processor = getattr(transformers, name)(size=size, **preprocessing)
    return _model(model_type, _SETTINGS.get(model_type, _VIT)), processor


def tiny_speech(model_type="wav2vec2", **settings):
    """A model with random weights. The window of this Whisper is 2 seconds."""
    processor = transformers.Wav2Vec2FeatureExtractor()
    if model_type == "whisper":
        processor = transformers.WhisperFeatureExtractor(chunk_length=2)
    return _model(model_type, _SETTINGS.get(model_type, _WAV2VEC) | settings), processor


def picture(seed, height=40, width=56):
    """Random pixels, (height, width, 3)."""
    return np.random.default_rng(seed).integers(
        256, size=(height, width, 3), dtype="u1"
    )


def chord(seed, seconds=0.5, rate=16_000):
    """The same sound at any rate: 40 random tones below 4 kHz, faded in and out."""
    hertz, phases = np.random.default_rng(seed).uniform(80, 4000, (2, 40, 1))
    time = np.arange(round(seconds * rate)) / rate
    tones = np.sin(2 * np.pi * hertz * time + phases).mean(axis=0)
    return (tones * np.sin(np.pi * time / seconds)).astype(np.float32)


@torch.no_grad()
def image_states(model, processor, pixels):
    """Every hidden state of one image."""
    inputs = processor(Image.fromarray(pixels), return_tensors="pt")
    output = getattr(model, "vision_model", model)(**inputs, output_hidden_states=True)
    return [states[0].numpy() for states in output.hidden_states]


@torch.no_grad()
def sound_states(model, processor, samples):
    """The real frames of one sound at 16 kHz, (n_layers, n_frames, n_units)."""
    options = {"sampling_rate": 16_000, "return_tensors": "pt"}
    if model.config.model_type == "whisper":
        inputs = processor(samples, return_attention_mask=True, **options)
        output = model.encoder(inputs.input_features, output_hidden_states=True)
        n_frames = model._get_feat_extract_output_lengths(inputs.attention_mask.sum())
        last = output.hidden_states
    else:
        # Versions of transformers differ on whether the last state is normalised.
        last, n_frames = [], None
        with model.encoder.layers[-1].register_forward_hook(
            lambda module, args, out: last.append(out[0] if type(out) is tuple else out)
        ):
            output = model(**processor(samples, **options), output_hidden_states=True)
    return torch.cat([*output.hidden_states[:-1], last[-1]])[:, :n_frames].numpy()
