"""What the estimators around a Hugging Face model have in common."""

import copy
import os
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, TypeAlias

from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from .._checks import check_count, check_flag, is_integer
from ..exceptions import InputError
from ._install import require

if TYPE_CHECKING:
    import torch

    from ._checkpoint import Kind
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
    """Check the settings and find a text model, without loading its weights."""
    require("hf", "torch", "transformers")
    from ._text_model import TextCheckpoint

    settings = (revision, device, dtype, batch_size, trust_remote_code)
    return Runtime(*open_model(TextCheckpoint, model, *settings), batch_size)


def open_model(
    kind: "type[Kind]",
    model: Model,
    revision: str | None,
    device: Device,
    dtype: DType,
    batch_size: int | str,
    trust_remote_code: bool,
) -> tuple["Kind", "torch.device", "torch.dtype"]:
    """Check the settings and find a model of any kind, with its device and type."""
    if batch_size != "auto":
        check_count("batch_size", batch_size)
    check_flag("trust_remote_code", trust_remote_code)
    from ._checkpoint import open_checkpoint
    from ._network import resolve_device, resolve_dtype

    dtype = resolve_dtype(dtype)
    checkpoint = open_checkpoint(kind, model, revision, bool(trust_remote_code))
    return checkpoint, resolve_device(device, checkpoint), dtype


def untrained_seed(untrained: bool, random_state: object) -> int | None:
    """The seed of the untrained weights, or None for the trained ones."""
    check_flag("untrained", untrained)
    if not untrained:
        return None
    if not (is_integer(random_state) and 0 <= random_state < 2**63):
        raise InputError(
            "random_state must be a non-negative integer, so that every clone "
            f"draws the same untrained weights; got {random_state!r}.",
            parameter="random_state",
        )
    return int(random_state)


class TextEstimator(BaseEstimator):
    """Base of the estimators whose X is texts."""

    # scikit-learn takes any argument that is not named X or y for metadata.
    __metadata_request__fit: ClassVar = {"texts": UNUSED}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        return tags


class ModelHolder(BaseEstimator):
    """Base of the estimators that run a model of any kind and learn nothing."""

    model: Model
    revision: str | None
    device: Device
    dtype: DType
    batch_size: int | str
    trust_remote_code: bool

    def __sklearn_clone__(self) -> Self:
        # clone would copy the weights of a loaded model.
        bare = copy.copy(self).set_params(model=None)
        return BaseEstimator.__sklearn_clone__(bare).set_params(model=self.model)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class ModelEstimator(TextEstimator, ModelHolder):
    """Base of the estimators that read texts with a model."""

    def _runtime(self) -> Runtime:
        return open_runtime(
            self.model,
            revision=self.revision,
            device=self.device,
            dtype=self.dtype,
            batch_size=self.batch_size,
            trust_remote_code=self.trust_remote_code,
        )
