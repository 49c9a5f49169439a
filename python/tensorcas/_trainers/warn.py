"""Reports a problem without raising it, since a failed save must not end the training."""

import warnings


def warn(message: str) -> None:
    warnings.warn(f"tensorcas: {message}", RuntimeWarning, stacklevel=2)
