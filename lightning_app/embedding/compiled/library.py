"""OpenVINO, imported so that it sends nothing.

Importing it reports to Google Analytics, unless its telemetry package cannot be imported.
"""

import sys

_TELEMETRY = "openvino_telemetry"

_loaded = sys.modules.get(_TELEMETRY)
sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
try:
    import openvino as ov
    import openvino.opset13 as ops
finally:
    del sys.modules[_TELEMETRY]
    if _loaded:
        sys.modules[_TELEMETRY] = _loaded

__all__ = ["ops", "ov"]
