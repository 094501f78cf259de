"""The JSON API: flows, runs, their events, and Chat Completions."""
