"""OpenTelemetry spans for runs, model calls and tools. Needs the `otel` extra."""

import logging
import os
from importlib.metadata import version

from edgewise.runtime import observers
from edgewise.types.extras import missing, needs

with needs("otel"):
    from opentelemetry import trace

from edgewise.otel.spans import Spans

__all__ = ["instrument", "uninstrument"]

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_log = logging.getLogger("edgewise.otel")


def instrument(tracer_provider: trace.TracerProvider | None = None, *, content: bool | None = None) -> None:
    """Trace every run in this process from now on. A second call replaces the first.

    Args:
        tracer_provider: By default, the global one as it is when the first run starts. If none is set by then and
            `OTEL_EXPORTER_OTLP_ENDPOINT` is, one is set up that exports there.
        content: Whether spans hold prompts, replies, tools' arguments and results, and error messages. By default
            they do only if `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT` says so.
    """
    if content is None:
        content = os.environ.get(CONTENT_VARIABLE, "").strip().lower() in ("true", "span_only", "span_and_event")

    def find_tracer() -> trace.Tracer:
        if tracer_provider is None and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            _export_over_otlp()
        return trace.get_tracer("edgewise", version("edgewise"), tracer_provider)

    observers.active = Spans(find_tracer, content)


def uninstrument() -> None:
    observers.active = None


def _export_over_otlp() -> None:
    # This runs inside the first run, which a fault in telemetry must not end.
    if not observers.otlp_setting("ENDPOINT"):
        return _log.warning("Spans go nowhere: set OTEL_EXPORTER_OTLP_ENDPOINT, or a global tracer provider.")
    if observers.otlp_setting("PROTOCOL") == "grpc":
        return _log.warning("Spans go nowhere: edgewise exports over HTTP. For gRPC, set a tracer provider yourself.")
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider()  # it flushes when the process exits
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    except ModuleNotFoundError as error:
        return _log.warning("Spans go nowhere. %s", missing("otel", error.name))
    except ValueError as error:
        return _log.warning("Spans go nowhere: an OTEL_ variable is wrong: %s", error)
    return trace.set_tracer_provider(provider)
