"""Flows over HTTP. Needs the `server` extra."""

from edgewise.types.extras import needs

with needs("server"):
    from edgewise.server.access import Tokens
    from edgewise.server.app import App
    from edgewise.server.client import Client

__all__ = ["App", "Client", "Tokens"]
