"""Fisher information: families, expectations and the labelled matrix."""
