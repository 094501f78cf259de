"""Commands export spans when OpenTelemetry's own variables name a receiver."""

import os

from edgewise.cli.output import say
from edgewise.runtime.observers import otlp_setting
from edgewise.types.errors import UsageError


def follow_environment() -> None:
    if not otlp_setting("ENDPOINT") or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return
    try:
        from edgewise.otel import instrument
    except UsageError as error:  # a cluster may set the variable for every process, so the command goes on
        say(f"No spans are exported. {error}", err=True)
    else:
        instrument()
