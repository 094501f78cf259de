"""Flows over HTTP. Needs the `server` extra."""

from edgewise.types.extras import needs

with needs("server"):
    from edgewise.server.access import Tokens
    from edgewise.server.api.client import Client
    from edgewise.server.app import App

__all__ = ["App", "Client", "Tokens"]
