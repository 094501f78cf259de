"""The Postgres store, for processes on several machines."""
