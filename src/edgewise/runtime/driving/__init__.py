"""Takes a run from its start or its journal to its end, in this process or on a worker."""
