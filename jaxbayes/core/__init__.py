"""Status, precision, compiling, batching and the numerical tools that every layer shares."""

from jaxbayes.core.rows.batching import batch
from jaxbayes.core.rows.frames import to_frame

__all__ = ["batch", "to_frame"]
