"""Brain data as it is recorded: trials, runs, noise, time and images."""

from ._crossnobis import crossnobis
from ._noise import NoiseNormalizer
from ._regions import read_recording, regions
from ._searchlight import surface_searchlight, volume_searchlight
from ._windows import windows

__all__ = [
    "NoiseNormalizer",
    "crossnobis",
    "read_recording",
    "regions",
    "surface_searchlight",
    "volume_searchlight",
    "windows",
]
