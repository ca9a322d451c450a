"""What the estimators around a Hugging Face model have in common."""

import copy
import os
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, TypeAlias

from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from .._checks import check_count, check_flag
from ._install import require

if TYPE_CHECKING:
    import torch

    from ._text_model import TextCheckpoint

Model: TypeAlias = str | os.PathLike[str] | tuple[object, object]
Device: TypeAlias = "str | torch.device"
DType: TypeAlias = "str | torch.dtype"


class Runtime(NamedTuple):
    """A model, and how it is to be run."""

    checkpoint: "TextCheckpoint"
    device: "torch.device"
    dtype: "torch.dtype"
    batch_size: int | str


def open_runtime(
    model: Model,
    *,
    revision: str | None = None,
    device: Device = "auto",
    dtype: DType = "float32",
    batch_size: int | str = "auto",
    trust_remote_code: bool = False,
) -> Runtime:
    """Check the settings and find the model, without loading its weights."""
    if batch_size != "auto":
        check_count("batch_size", batch_size)
    check_flag("trust_remote_code", trust_remote_code)
    require("hf", "torch", "transformers")
    from ._checkpoint import open_checkpoint
    from ._network import resolve_device, resolve_dtype
    from ._text_model import TextCheckpoint

    dtype = resolve_dtype(dtype)
    checkpoint = open_checkpoint(
        TextCheckpoint, model, revision, bool(trust_remote_code)
    )
    return Runtime(checkpoint, resolve_device(device, checkpoint), dtype, batch_size)


class TextEstimator(BaseEstimator):
    """Base of the estimators whose X is texts."""

    # scikit-learn takes any argument that is not named X or y for metadata.
    __metadata_request__fit: ClassVar = {"texts": UNUSED}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        return tags


class ModelEstimator(TextEstimator):
    """Base of the estimators that read texts with a model and learn nothing."""

    model: Model
    revision: str | None
    device: Device
    dtype: DType
    batch_size: int | str
    trust_remote_code: bool

    def _runtime(self) -> Runtime:
        return open_runtime(
            self.model,
            revision=self.revision,
            device=self.device,
            dtype=self.dtype,
            batch_size=self.batch_size,
            trust_remote_code=self.trust_remote_code,
        )

    def __sklearn_clone__(self) -> Self:
        # clone would copy the weights of a loaded model.
        bare = copy.copy(self).set_params(model=None)
        return BaseEstimator.__sklearn_clone__(bare).set_params(model=self.model)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
