"""The error and the warning with which the package answers its input."""

__all__ = ["InputError", "InputWarning"]


class _AboutParameter(Exception):
    def __init__(self, *args: object, parameter: str | None = None) -> None:
        super().__init__(*args)
        self.parameter = parameter


class InputError(_AboutParameter, ValueError):
    """The input cannot be used, and the message says why.

    Any other ``ValueError`` comes from another library, or is a bug.

    Parameters
    ----------
    *args : str
        The message.
    parameter : str, default=None
        The parameter that is at fault, or that is the remedy, if there is one.

    Examples
    --------
    >>> from sklearn_mlem import MLEMRegressor
    >>> from sklearn_mlem.exceptions import InputError
    >>> try:
    ...     MLEMRegressor(target="cubed").fit([[0], [0], [1], [1]], [0, 1, 4, 5])
    ... except InputError as error:
    ...     print(error.parameter)
    target
    """


class InputWarning(_AboutParameter, UserWarning):
    """The input can be used, but the result may not mean what it seems to.

    Parameters
    ----------
    *args : str
        The message.
    parameter : str, default=None
        The parameter that is at fault, or that is the remedy, if there is one.

    Examples
    --------
    >>> import warnings
    >>> from sklearn_mlem.exceptions import InputWarning
    >>> with warnings.catch_warnings(action="error", category=InputWarning):
    ...     pass  # Here, any doubt about the input stops the analysis.
    """
