"""Flows over HTTP. Needs the `server` extra."""
