"""The default models and the precisions. Importing this loads no library."""

from typing import Literal

DEFAULT_VISION_LANGUAGE = "google/siglip2-base-patch16-224"
DEFAULT_SELF_SUPERVISED = "facebook/dinov2-small"

Precision = Literal["auto", "float32", "bfloat16", "float16"]
