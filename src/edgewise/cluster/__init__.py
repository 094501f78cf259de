"""The same flows on several machines: Temporal says who drives a run, and Postgres holds all that it does."""
