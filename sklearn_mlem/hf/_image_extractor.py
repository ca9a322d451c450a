"""The transformer from images to activations."""

import os

from ._estimator import Device, DType, MediaExtractor, Model, Reader, require


class HFImageExtractor(MediaExtractor):
    """Turn images into a Hugging Face vision model's activations.

    Each stimulus is a path, a PIL image, or an array of shape (height, width) or
    (height, width, channels). It goes through the checkpoint's own preprocessing, and
    its result is that of the model run on it alone. Nothing is learned, so
    `transform` works without `fit`. Read more in :ref:`media`.

    Parameters
    ----------
    model : str, path or tuple, default="facebook/dinov2-small"
        A name on the hub, a folder, or a loaded ``(model, image_processor)``. Of a
        model such as CLIP the vision tower is used. A loaded model is never changed.
    layer : int, default=-1
        Layer k is ``hidden_states[k]``, and -1 is the last. In a transformer, 0 is
        the embeddings and k is block k. In a ResNet, 0 is the stem and k is stage k.
    pooling : {"auto", "cls", "mean", "flatten"}, default="auto"
        What stands for an image: the class token, the mean over patches or
        positions, or the whole layer as one vector. "auto" is "cls" if the model has
        such a token, and otherwise "mean".
    background : str, default="white"
        The colour behind transparent pixels, as a name or as ``"#808080"``.
    revision : str, default=None
        A branch, tag or commit on the hub.
    device : str, default="auto"
        A torch device. "auto" is the first of CUDA, MPS and the CPU that is there,
        or the device that a loaded model is on.
    dtype : {"float32", "bfloat16", "float16"}, default="float32"
        The precision of the model. The result is always float32.
    batch_size : int or "auto", default="auto"
        The most images in a batch. Batches are also limited in pixels, and "auto"
        sets no other limit.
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
    >>> from sklearn_mlem import HFImageExtractor
    >>> paths = ["cat.jpg", "cup.png"]
    >>> HFImageExtractor().transform_layers(paths).shape  # doctest: +SKIP
    (2, 13, 384)
    >>> resnet = HFImageExtractor("microsoft/resnet-50")
    >>> resnet.transform_layers(paths)[4].shape  # doctest: +SKIP
    (2, 2048)
    """

    def __init__(
        self,
        model: Model = "facebook/dinov2-small",
        *,
        layer: int = -1,
        pooling: str = "auto",
        background: str = "white",
        revision: str | None = None,
        device: Device = "auto",
        dtype: DType = "float32",
        batch_size: int | str = "auto",
        untrained: bool = False,
        random_state: int = 0,
        cache: bool | str | os.PathLike[str] = False,
        trust_remote_code: bool = False,
        verbose: bool = False,
    ):
        self.model = model
        self.layer = layer
        self.pooling = pooling
        self.background = background
        self.revision = revision
        self.device = device
        self.dtype = dtype
        self.batch_size = batch_size
        self.untrained = untrained
        self.random_state = random_state
        self.cache = cache
        self.trust_remote_code = trust_remote_code
        self.verbose = verbose

    def _reader(self) -> Reader:
        require("media", "torch", "transformers")
        from ._images import ImageCheckpoint, ImageReader

        seed, runtime = self._seed(), self._runtime(ImageCheckpoint)
        return ImageReader(runtime, seed, self.pooling, self.background)
