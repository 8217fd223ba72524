"""Finding a mode: the search, its curvature, its verdict, and the two public fits."""
