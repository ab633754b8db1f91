"""What the server tells Prometheus."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from pipefit.serving.server.refusal import Refusal
from pipefit.serving.server.service import Service

CLIENT_LEFT = 499  # As nginx counts it.


class Metrics:
    def __init__(self, service: Service) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("pipefit_requests", "Inference requests, by status.", ["code"], registry=registry)
        self._seconds = Histogram("pipefit_request_seconds", "Time to a successful answer.", registry=registry)
        self.loads = Counter("pipefit_model_loads", "Attempts to load a version.", ["outcome"], registry=registry)
        self.model = Info("pipefit_model", "The model in use.", registry=registry)
        for outcome in ("loaded", "failed"):
            self.loads.labels(outcome)
        engine = service.engine
        gauges = {
            "requests_in_flight": ("Requests admitted and not yet answered.", lambda: service.in_flight),
            "memory_limit_bytes": ("The limit that the server keeps to.", lambda: engine.limit),
            "memory_reserved_bytes": (
                "Set aside for the requests in flight.",
                lambda: service.waiting.used + service.bodies.used + min(engine.decoding.used, engine.shares.decoding),
            ),
        }
        for name, (meaning, read) in gauges.items():
            Gauge(f"pipefit_{name}", meaning, registry=registry).set_function(read)

    @contextmanager
    def counting(self) -> Iterator[None]:
        started, code = time.perf_counter(), CLIENT_LEFT
        try:
            yield
            code = 200
            self._seconds.observe(time.perf_counter() - started)
        except Exception as error:
            code = error.status.value if isinstance(error, Refusal) else 500
            raise
        finally:
            self._requests.labels(code).inc()
