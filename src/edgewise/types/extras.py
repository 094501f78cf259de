"""What to say when an optional dependency is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from edgewise.types.errors import UsageError


def missing(extra: str, package: str | None) -> UsageError:
    return UsageError(f'This needs the package {package}. In a clone of edgewise, run: pip install ".[{extra}]"')


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Goes around the imports of an extra's packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing(extra, error.name) from error
