"""Check HFImageExtractor and HFAudioExtractor on real checkpoints, on the CPU.

Run: python benchmarks/media.py [memory] [MODEL ...] (3 minutes for everything). It
fails if a result differs from plain transformers, or if a ratio is missed.
"""

import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import soundfile
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

from sklearn_mlem import HFAudioExtractor, HFImageExtractor

VISION = ["facebook/dinov2-small", "google/vit-base-patch16-224", "microsoft/resnet-50"]
SPEECH = ["facebook/wav2vec2-base-960h", "openai/whisper-tiny"]
TOLERANCE = 1e-4
# Two timings of the same loop can differ by a tenth.
SLOWEST = 0.9


def save_photographs(folder, n, width=500, height=375):
    """Different crops of scikit-learn's two photographs, as JPEG files."""
    photographs = load_sample_images().images
    paths = [Path(folder, f"{i}.jpg") for i in range(n)]
    for i, path in enumerate(paths):
        top, left = divmod(i // 2, 100)
        crop = photographs[i % 2][top : top + height, left : left + width]
        Image.fromarray(crop).save(path)
    return paths


def buzz(seed, seconds, rate=16_000):
    """Harmonics up to 6 kHz of a wavering pitch. It is the same sound at any rate."""
    rng = np.random.default_rng(seed)
    pitch, time = rng.uniform(90, 250), np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * pitch * time + 8 * np.sin(2 * np.pi * 3 * time)
    harmonics = range(1, int(6000 / pitch))
    wave = sum(rng.random() / k * np.sin(k * phase) for k in harmonics)
    return 0.2 * wave * np.sin(np.pi * time / seconds)


def save_sounds(folder, n, rate=16_000):
    """Recordings of 1 to 3 seconds."""
    paths = [Path(folder, f"{i}-{rate}.wav") for i in range(n)]
    for i, path in enumerate(paths):
        soundfile.write(path, buzz(i, 1 + i * 7 % 11 / 5, rate), rate, "FLOAT")
    return paths


def image_batch(model, processor, paths):
    images = [Image.open(path).convert("RGB") for path in paths]
    inputs = processor(images, return_tensors="pt")
    states = model(**inputs, output_hidden_states=True).hidden_states
    return torch.cat([s[:, 0] if s.ndim == 3 else s.mean((2, 3)) for s in states], 1)


def sound_batch(model, processor, paths):
    sounds = [soundfile.read(path)[0] for path in paths]
    lengths = torch.tensor([len(sound) for sound in sounds])
    options = {"sampling_rate": 16_000, "return_tensors": "pt"}
    if model.config.model_type == "whisper":
        inputs, network = processor(sounds, **options), model.encoder
        n_frames = (lengths / 320).ceil().int()
    else:
        inputs, network = processor(sounds, padding=True, **options), model
        n_frames = (lengths - 400) // 320 + 1
    states = network(**inputs, output_hidden_states=True).hidden_states
    return torch.stack(
        [torch.cat([s[i, :n].mean(0) for s in states]) for i, n in enumerate(n_frames)]
    )


@torch.no_grad()
def loop(run, paths, size):
    parts = [run(paths[start : start + size]) for start in range(0, len(paths), size)]
    return torch.cat(parts).numpy()


def timed(function, *args):
    start = process_time()
    result = function(*args)
    return result, process_time() - start


def as_list(layers):
    return list(layers.values() if isinstance(layers, dict) else layers.swapaxes(0, 1))


def error(layers, expected):
    """The largest distance over stimuli and layers, as a share of a vector's length."""
    ends = np.cumsum([layer.shape[1] for layer in layers])[:-1]
    return max(
        (np.linalg.norm(ours - plain, axis=1) / np.linalg.norm(plain, axis=1)).max()
        for ours, plain in zip(layers, np.split(expected, ends, axis=1), strict=True)
    )


def check_model(name, folder):
    """Whether the extractor is exact, and as fast as a plain batched loop."""
    if name in SPEECH:
        extractor, batch, size = HFAudioExtractor(name, device="cpu"), sound_batch, 8
        processor = transformers.AutoFeatureExtractor.from_pretrained(name)
        first, *paths = save_sounds(folder, 1 + size)
    else:
        extractor, batch, size = HFImageExtractor(name, device="cpu"), image_batch, 32
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        first, *paths = save_photographs(folder, 1 + size)
    model = transformers.AutoModel.from_pretrained(name)

    def run(paths):
        return batch(model, processor, paths)

    # Every timing starts with the weights in memory, and with files not yet seen.
    extractor.transform_layers([first])
    loop(run, [first], 1)
    ours, seconds = timed(extractor.transform_layers, paths)
    batched, baseline = timed(loop, run, paths, size)
    ours, alone = as_list(ours), loop(run, paths[:8], 1)
    worst = error([layer[:8] for layer in ours], alone)
    print(
        f"{name}: error {worst:.1e}; {len(paths)} stimuli in {seconds:.2f} s, "
        f"{baseline / seconds:.2f} times as fast as one batch, whose error is "
        f"{error(ours, batched):.1e}"
    )
    if name in SPEECH:
        resampled = extractor.transform_layers(save_sounds(folder, 4, 44_100)[1:])
        print(f"  from 44.1 kHz: {error(as_list(resampled), alone[:3]):.1e}")
    return worst <= TOLERANCE and baseline / seconds >= SLOWEST


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def check_memory(folder, n=5000):
    """Whether 5,000 images add little but their output to the peak of a few batches."""
    config = transformers.ViTConfig(
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        patch_size=32,
    )
    processor = transformers.AutoImageProcessor.from_pretrained(VISION[1])
    extractor = HFImageExtractor((transformers.ViTModel(config), processor))
    paths = save_photographs(folder, n, 224, 224)
    extractor.transform_layers(paths[:50])
    before = peak_megabytes()
    output = extractor.transform_layers(paths).nbytes / 1e6
    growth, pixels = peak_megabytes() - before, n * 3 * 224 * 224 / 1e6
    print(
        f"Peak memory: {before:.0f} MB for 50 images, and {growth:.0f} MB more for "
        f"{n}. The output is {output:.0f} MB, and their pixels are {pixels:.0f} MB."
    )
    return growth <= output + 0.05 * pixels


def main():
    # On a busy machine, threads wait for each other and the clock is no measure.
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    missed = []
    # Memory comes first, before a real model raises the peak.
    for name in sys.argv[1:] or ["memory", *VISION, *SPEECH]:
        with TemporaryDirectory() as folder:
            met = (
                check_memory(folder) if name == "memory" else check_model(name, folder)
            )
        missed += [name] * (not met)
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
