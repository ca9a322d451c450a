"""Metric-Learning Encoding Models for scikit-learn."""

import lazy_loader

__version__ = "0.3.0"

# Each name of __init__.pyi is imported at its first use, so that the command can answer
# --help without waiting for scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
