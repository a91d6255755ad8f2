"""Reading the MATLAB files in which ImageNet and Stanford Dogs keep their lists."""

import io

import numpy as np


def read_mat(data: bytes) -> dict[str, np.ndarray]:
    """Return a .mat file's arrays by name, without their axes of length 1.

    Raises:
        ValueError: If the file is damaged.
    """
    from scipy.io import loadmat  # Imported late, so that other folders open quickly.

    try:
        variables = loadmat(io.BytesIO(data), squeeze_me=True)
    except Exception as error:  # SciPy raises many unrelated types for damaged files.
        raise ValueError(error) from error
    return {name: np.atleast_1d(value) for name, value in variables.items()}
