"""Process-wide settings that make the program start sooner. The Python API never applies them."""

import atexit
import gc
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec, module_from_spec

# Lightning needs only these from torchmetrics, whose `__init__` imports hundreds of metrics, and
# with them transformers, torchvision and scipy.signal. `torchmetrics.metric` is in an import cycle
# that works only from its other end.
_TORCHMETRICS = {
    "__version__": "__about__",
    "Metric": "utilities.checks",
    "MetricCollection": "collections",
}


def speed_up() -> None:
    """Collect garbage less often, and import only the needed parts of torchmetrics."""
    gc.set_threshold(500_000)  # Importing torch and Lightning makes millions of lasting objects.
    atexit.register(gc.freeze)
    defer_package("torchmetrics", _TORCHMETRICS)


def defer_package(name: str, submodules: Mapping[str, str]) -> None:
    """Register a package, but run its `__init__` only when an attribute needs it.

    Args:
        name: The package. Its submodules can be imported as usual.
        submodules: For the attributes that need no `__init__`, a submodule that has each.
    """
    if name in sys.modules or not (spec := find_spec(name)) or not (loader := spec.loader):
        return
    package = sys.modules[name] = module_from_spec(spec)

    def get_attribute(attribute: str) -> object:
        if attribute in submodules:
            with suppress(ImportError, AttributeError):  # Another version may have moved it.
                return getattr(import_module(f"{name}.{submodules[attribute]}"), attribute)
        elif attribute.startswith("_"):  # Libraries probe every module for private markers.
            raise AttributeError(attribute)
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = get_attribute
