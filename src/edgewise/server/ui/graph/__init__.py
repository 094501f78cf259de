"""A flow's graph, as `check` reads it, with the way that a run took through it."""
