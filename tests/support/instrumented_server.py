"""The `stowage` command with two test routes.

Usage: instrumented_server.py WATCH_TIMEOUT_SECONDS STALE_SECONDS serve [OPTIONS]

/state returns the normalized cache state. /inject?target=&error=&call_count= makes the method at `target`,
an attribute path from the Service, raise on its next `call_count` calls.
"""

import asyncio
import sys
from operator import attrgetter

from starlette.requests import Request
from starlette.responses import JSONResponse

from extender.cli.app import main
from extender.kube import reflector
from extender.server import run
from tests.support.normalized_state import normalize_state

_EXCEPTION_TYPES = frozendict(runtime=RuntimeError, cancellation=asyncio.CancelledError)


def _inject_exception(service, target, error, call_count):
    instance_path, _, method_name = target.rpartition(".")
    instance, remaining_count = attrgetter(instance_path)(service), int(call_count)
    # Without this check, a renamed method would show only as a timeout.
    assert hasattr(instance, method_name), f"target: Service has no attribute {target}"

    def raise_exception(*_):
        nonlocal remaining_count
        remaining_count -= 1
        if not remaining_count:
            delattr(instance, method_name)
        raise _EXCEPTION_TYPES[error]("injected")

    setattr(instance, method_name, raise_exception)


def _add_test_routes(create_app):
    def create_instrumented_app(service, *args):
        app = create_app(service, *args)

        async def route_request(scope, receive, send):
            if scope["path"] == "/state":
                await JSONResponse(normalize_state(service.cache))(scope, receive, send)
            elif scope["path"] == "/inject":
                _inject_exception(service, **Request(scope).query_params)
                await JSONResponse(None)(scope, receive, send)
            else:
                await app(scope, receive, send)

        route_request.check_headers = app.check_headers
        return route_request

    return create_instrumented_app


if __name__ == "__main__":
    reflector.WATCH_TIMEOUT_SECONDS, reflector.STALE_SECONDS = int(sys.argv.pop(1)), int(sys.argv.pop(1))
    run.create_main_app = _add_test_routes(run.create_main_app)
    main()
