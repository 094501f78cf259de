"""Search over a code repository, by meaning and by keyword, with a calibrated confidence."""

try:
    from edgewise.retrieval.confidence import Calibration
    from edgewise.retrieval.embedding import Embedder, EndpointEmbedder, LocalEmbedder
    from edgewise.retrieval.index import Index, Results, Update
    from edgewise.retrieval.progress import Progress
    from edgewise.retrieval.ranking import Hit
    from edgewise.retrieval.repository import Repository
    from edgewise.retrieval.syntax import Symbol, symbols
except ModuleNotFoundError as error:
    from edgewise.types.errors import UsageError

    raise UsageError(
        f'edgewise.retrieval needs the package {error.name}. In a clone of edgewise, run: pip install ".[retrieval]"'
    ) from error

__all__ = [
    "Calibration",
    "Embedder",
    "EndpointEmbedder",
    "Hit",
    "Index",
    "LocalEmbedder",
    "Progress",
    "Repository",
    "Results",
    "Symbol",
    "Update",
    "symbols",
]
