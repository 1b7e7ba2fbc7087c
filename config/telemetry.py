"""Installing the OpenTelemetry SDK, as the standard `OTEL_*` variables ask.

The SDK is imported inside the functions, so that a command that exports nothing never loads it.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from threading import Thread
from typing import Any, Literal
from uuid import uuid4

from dotenv import dotenv_values

from cragway.config.errors import ConfigurationError
from cragway.config.settings import Settings

Signal = Literal["traces", "metrics"]
SIGNALS: tuple[Signal, ...] = ("traces", "metrics")
FLUSH_SECONDS = 1.8  # Left alone, the SDK waits 10 s and more for a collector that hangs.

_TRANSPORTS = {"http/protobuf": "http", "grpc": "grpc"}
_EXPORTERS = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
}


@dataclass(frozen=True)
class Destination:
    signal: Signal
    protocol: str
    endpoint: str
    """Empty for the protocol's default, on localhost."""

    def exporter(self, timeout: float | None = None) -> Any:
        """It reads the endpoint, headers, certificates and the rest from the variables itself."""
        module, name = _EXPORTERS[self.signal]
        package = f"opentelemetry.exporter.otlp.proto.{_TRANSPORTS[self.protocol]}"
        options: dict[str, Any] = {"timeout": timeout}
        # A credential provider brings a session, which ours would replace.
        provided = any(re.fullmatch("OTEL_.*_CREDENTIAL_PROVIDER", each) for each in os.environ)
        if self.protocol != "grpc" and not provided:
            options["session"] = _status_only()
        with _naming_variables():
            return getattr(import_module(f"{package}.{module}"), name)(**options)


def _status_only() -> Any:
    """The exporter needs a reply's status alone, but would read a body that never ends."""
    from requests import Session

    session = Session()
    session.hooks["response"].append(lambda reply, **_: reply.close())
    return session


def destinations() -> dict[Signal, Destination]:
    """A signal goes nowhere unless it has an endpoint, or its exporter is set to `otlp`."""
    _adopt_env_file()
    if os.getenv("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return {}
    found = {}
    for signal in SIGNALS:
        variable = f"OTEL_{signal.upper()}_EXPORTER"
        names = {name.strip() for name in os.getenv(variable, "").lower().split(",")} - {""}
        # /metrics is always served, so `prometheus` asks for nothing more.
        if unknown := names - {"otlp", "none", "prometheus"}:
            raise ConfigurationError(f"{variable} names {min(unknown)!r}; use otlp or none")
        endpoint = _otlp(signal, "ENDPOINT")
        if "otlp" in names or (endpoint and not names):
            protocol = _otlp(signal, "PROTOCOL") or "http/protobuf"
            if protocol not in _TRANSPORTS:
                raise ConfigurationError(
                    f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}; use http/protobuf or grpc"
                )
            if endpoint and protocol != "grpc" and not endpoint.startswith(("http://", "https://")):
                raise ConfigurationError(
                    "OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://"
                )
            found[signal] = Destination(signal, protocol, endpoint)
    return found


def _otlp(signal: Signal, option: str) -> str:
    own = os.getenv(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{option}")
    return (own or os.getenv(f"OTEL_EXPORTER_OTLP_{option}", "")).strip()


def _adopt_env_file() -> None:
    """The SDK reads the environment alone, but people keep these beside the other settings."""
    if path := Settings.model_config["env_file"]:
        encoding = Settings.model_config["env_file_encoding"]
        for name, value in dotenv_values(str(path), encoding=encoding).items():
            if name.startswith("OTEL_") and value:
                os.environ.setdefault(name, value)


@contextmanager
def _naming_variables() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise ConfigurationError(f"invalid OTEL_ setting: {error}") from None


@contextmanager
def installed(settings: Settings, *, serving: bool = False) -> Iterator[None]:
    """Once in a process. A server always has the SDK: it needs trace ids, and serves /metrics."""
    wanted = destinations()
    if not (wanted or serving):
        yield
        return
    with _naming_variables():
        stops = _install(wanted, settings.trace_content, serving)
    try:
        yield
    finally:
        threads = [Thread(target=stop, name="telemetry-flush", daemon=True) for stop in stops]
        deadline = time.monotonic() + FLUSH_SECONDS
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(deadline - time.monotonic())


def _install(
    wanted: dict[Signal, Destination], content: bool, serving: bool
) -> list[Callable[[], None]]:
    from opentelemetry import metrics, trace
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    from cragway.config.redaction import Redacting

    identity = {
        "service.name": "cragway",
        "service.version": version("cragway"),
        "service.instance.id": str(uuid4()),  # Or replicas would overwrite each other's series.
    }
    resource = Resource.create(identity).merge(OTELResourceDetector().detect())
    tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
    if "traces" in wanted:
        exporter = wanted["traces"].exporter()
        tracers.add_span_processor(BatchSpanProcessor(exporter if content else Redacting(exporter)))
    readers: list[MetricReader] = []
    if serving:
        readers.append(PrometheusMetricReader(scope_info_enabled=False))
    if "metrics" in wanted:
        readers.append(PeriodicExportingMetricReader(wanted["metrics"].exporter()))
    meters = MeterProvider(readers, resource, shutdown_on_exit=False)
    trace.set_tracer_provider(tracers)
    metrics.set_meter_provider(meters)
    return [tracers.shutdown, meters.shutdown]
