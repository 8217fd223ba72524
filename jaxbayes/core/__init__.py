"""Status, precision, compiling, batching and the numerical tools that every layer shares."""
