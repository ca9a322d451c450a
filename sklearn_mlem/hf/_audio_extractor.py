"""The transformer from sounds to activations."""

import os

from ._estimator import Device, DType, MediaExtractor, Model, Reader, require


class HFAudioExtractor(MediaExtractor):
    """Turn sounds, or words within them, into a speech model's activations.

    Each stimulus is a path, or ``(samples, rate)`` with the rate in hertz. A start and
    an end in seconds pick a part of it: ``(path, start, end)`` or
    ``(samples, rate, start, end)``. The model still hears the whole recording, once
    for all of its parts, or 30 seconds around the part if the recording is too long.
    Channels are averaged, the sound is resampled to the model's rate, and its result
    is that of the model run on it alone. Nothing is learned, so `transform` works
    without `fit`. Read more in :ref:`media`.

    Parameters
    ----------
    model : str, path or tuple, default="facebook/wav2vec2-base-960h"
        A name on the hub, a folder, or a loaded ``(model, feature_extractor)``:
        wav2vec 2.0 or a model built like it, or Whisper, whose encoder is used. A
        loaded model is never changed.
    layer : int, default=-1
        Layer 0 is the input of the first block, k the output of block k, and -1 the
        last.
    pooling : {"auto", "mean", "first", "last"}, default="auto"
        The frames that stand for a recording, or for a part of it. "auto" is "mean".
        The frames of Whisper's padding are never among them.
    revision : str, default=None
        A branch, tag or commit on the hub.
    device : str, default="auto"
        A torch device. "auto" is the first of CUDA, MPS and the CPU that is there,
        or the device that a loaded model is on.
    dtype : {"float32", "bfloat16", "float16"}, default="float32"
        The precision of the model. The result is always float32.
    batch_size : int or "auto", default="auto"
        The most recordings in a batch. Batches are also limited in frames, and "auto"
        sets no other limit.
    truncate : bool, default=False
        Whether to cut a recording that is too long, or to read only parts of it. The
        limit is 30 seconds for Whisper, and 120 for the others.
    untrained : bool, default=False
        Whether to use the same architecture and preprocessing with random weights.
    random_state : int, default=0
        The seed of those weights.
    cache : bool, str or path, default=False
        Where to keep every layer of each stimulus, under its content and not its
        name. True is ``$SKLEARN_MLEM_CACHE``, or else ``~/.cache/sklearn_mlem``.
    trust_remote_code : bool, default=False
        Whether to run code that comes with the model.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    pooling_ : str
        The pooling, with "auto" resolved.
    n_layers_ : int
        The number of the last layer.
    layers_ : list of int
        The layers, from 0 to ``n_layers_``.
    n_units_ : int
        The width of `layer`.
    revision_ : str or None
        The commit of a model from the hub.
    device_ : str
        The device, with "auto" resolved.
    cache_folder_ : pathlib.Path or None
        The cache's folder, if it is on.

    Examples
    --------
    >>> from sklearn_mlem import HFAudioExtractor
    >>> extractor = HFAudioExtractor("openai/whisper-tiny", layer=2)
    >>> extractor.transform(["ba.wav", "da.flac"]).shape  # doctest: +SKIP
    (2, 384)
    >>> words = [("story.wav", 0.32, 0.61), ("story.wav", 0.61, 1.05)]
    >>> extractor.transform_layers(words).shape  # doctest: +SKIP
    (2, 5, 384)
    """

    def __init__(
        self,
        model: Model = "facebook/wav2vec2-base-960h",
        *,
        layer: int = -1,
        pooling: str = "auto",
        revision: str | None = None,
        device: Device = "auto",
        dtype: DType = "float32",
        batch_size: int | str = "auto",
        truncate: bool = False,
        untrained: bool = False,
        random_state: int = 0,
        cache: bool | str | os.PathLike[str] = False,
        trust_remote_code: bool = False,
        verbose: bool = False,
    ):
        self.model = model
        self.layer = layer
        self.pooling = pooling
        self.revision = revision
        self.device = device
        self.dtype = dtype
        self.batch_size = batch_size
        self.truncate = truncate
        self.untrained = untrained
        self.random_state = random_state
        self.cache = cache
        self.trust_remote_code = trust_remote_code
        self.verbose = verbose

    def _reader(self) -> Reader:
        require("media", "torch", "transformers", "soundfile")
        from ._sounds import AudioCheckpoint, AudioReader

        seed, runtime = self._seed(), self._runtime(AudioCheckpoint)
        return AudioReader(runtime, seed, self.pooling, self.truncate)
