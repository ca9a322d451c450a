"""Brain data as it is recorded: trials, runs, noise, time and images."""

from ._crossnobis import crossnobis
from ._noise import NoiseNormalizer
from ._searchlight import volume_searchlight
from ._windows import windows

__all__ = ["NoiseNormalizer", "crossnobis", "volume_searchlight", "windows"]
