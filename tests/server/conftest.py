from tests.server.support import command, serve

__all__ = ["command", "serve"]
