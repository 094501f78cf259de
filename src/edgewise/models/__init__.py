"""Talking to models: one method per wire format, with prices, rate limits and the embedded engine."""
