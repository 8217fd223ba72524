"""`batch`: the rows of a table, a chunk at a time."""
