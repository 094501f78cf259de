"""Search over a code repository, by meaning and by keyword, with a calibrated confidence."""

from edgewise.types.extras import needs

with needs("retrieval"):
    from edgewise.retrieval.confidence import Calibration
    from edgewise.retrieval.embedding import Embedder, EndpointEmbedder, LocalEmbedder
    from edgewise.retrieval.files.repository import Repository
    from edgewise.retrieval.index import Index, Results, Update
    from edgewise.retrieval.progress import Progress
    from edgewise.retrieval.ranking import Hit
    from edgewise.retrieval.syntax import Symbol, symbols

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
