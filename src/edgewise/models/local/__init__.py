"""The `local:` provider: llama.cpp on this machine, with no key and no server to set up."""

from edgewise.models.local.provider import LocalProvider

__all__ = ["LocalProvider"]
