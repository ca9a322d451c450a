"""The message for a missing extra."""

from importlib import import_module


def require(extra: str, *modules: str) -> None:
    """Import `modules`, or fail with the command that installs them."""
    for module in modules:
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            raise ImportError(
                f"This needs {error.name or module}, which is not installed. "
                f'Run: pip install "sklearn-mlem[{extra}]"'
            ) from error
