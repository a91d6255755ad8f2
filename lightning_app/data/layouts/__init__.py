"""Public data sets, read in the layouts in which they are downloaded. See docs/reproduce.md."""

from lightning_app.data.layouts.layout import AnnotatedFolder, published_labels
from lightning_app.data.layouts.opening import annotate, is_subset, open_subset

__all__ = ["AnnotatedFolder", "annotate", "is_subset", "open_subset", "published_labels"]
