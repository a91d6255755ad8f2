"""The upper bound of Han et al. 2023, for `test`."""

from lightning_app.discovery.methods.zero_shot import ZeroShot


class UpperBound(ZeroShot):
    """Zero-shot classification with the images' true class names as the vocabulary."""

    true_names = True
