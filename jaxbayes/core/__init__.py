"""Status, precision, compiling, batching and the numerical tools that every layer shares."""

from jaxbayes.core.rows.batching import batch
from jaxbayes.core.rows.frames import to_frame
from jaxbayes.core.status import InferenceError, InferenceWarning, Status

__all__ = ["InferenceError", "InferenceWarning", "Status", "batch", "to_frame"]
