"""Run the command as ``python -m sklearn_mlem``."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
