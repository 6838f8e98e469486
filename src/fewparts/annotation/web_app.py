"""The ASGI application: static files, images, the report and the JSON API."""

import threading
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from fewparts.annotation.api import AnnotationApi, Endpoint
from fewparts.annotation.image_pool import UnknownImageError, encode_for_browser
from fewparts.annotation.json_codec import decode_json, encode_json
from fewparts.annotation.outputs import OutputSuffix
from fewparts.annotation.project import Project, RevisionConflictError
from fewparts.errors import InputError

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# Not `mimetypes`: the Windows registry may give .js a type for which browsers refuse modules.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_MAX_REQUEST_BYTES = 16 << 20
_REPORT_SECURITY_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def create_web_app(
    project: Project, api: AnnotationApi, image_served_event: threading.Event
) -> Starlette:
    """Create the application. It sets `image_served_event` once it has served an image."""
    static_files = {path.name: path for path in _STATIC_DIRECTORY.iterdir()}
    endpoints = api.build_route_table()

    def serve_static_file(request: Request) -> Response:
        path = static_files.get(request.path_params.get("name", "index.html"))
        if path is None:
            return _make_not_found_response()
        return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix])

    def serve_image(request: Request) -> Response:
        image = project.image_pool.get_by_key(request.path_params["key"])
        content, file_format = encode_for_browser(project.load_pixels(image))
        image_served_event.set()
        return Response(content, media_type=f"image/{file_format}")

    def serve_report(_request: Request) -> Response:
        try:
            content = project.outputs.find_path(OutputSuffix.REPORT).read_bytes()
        except FileNotFoundError:
            return _make_not_found_response()
        headers = {"Content-Security-Policy": _REPORT_SECURITY_POLICY}
        return Response(content, headers=headers, media_type="text/html")

    async def serve_api_request(request: Request) -> Response:
        endpoint = endpoints.get(request.path_params["name"])
        if endpoint is None:
            return _make_not_found_response()
        if int(request.headers.get("content-length", _MAX_REQUEST_BYTES)) >= _MAX_REQUEST_BYTES:
            message = f"a request must have a Content-Length under {_MAX_REQUEST_BYTES >> 20} MB"
            return _make_json_response(message, HTTPStatus.CONTENT_TOO_LARGE)
        return await run_in_threadpool(_call_endpoint, endpoint, await request.body())

    routes = [
        Route("/", serve_static_file),
        Route("/report", serve_report),
        Route("/{name}", serve_static_file),
        Route("/images/{key}", serve_image),
        Route("/api/{name}", serve_api_request, methods=["POST"]),
    ]
    exception_handlers: dict[Any, Any] = {
        InputError: _handle_input_error,
        RevisionConflictError: _handle_revision_conflict,
        UnknownImageError: lambda *_: _make_not_found_response(),
        ClientDisconnect: lambda *_: Response(status_code=HTTPStatus.BAD_REQUEST),
        Exception: _handle_internal_error,
    }
    return Starlette(routes=routes, exception_handlers=exception_handlers)


def _call_endpoint(endpoint: Endpoint[Any], body: bytes) -> Response:
    """Decode `body` and call the handler. Only a failure to decode is a bad request."""
    try:
        request = decode_json(body, endpoint.request_type)
    except msgspec.DecodeError as error:
        message = f"invalid request ({error}); reload the page"
        return _make_json_response(message, HTTPStatus.BAD_REQUEST)
    return _make_json_response(endpoint.handler(request))


def _handle_input_error(_request: Request, error: InputError) -> Response:
    return _make_json_response(str(error), HTTPStatus.UNPROCESSABLE_CONTENT)


def _handle_revision_conflict(_request: Request, error: RevisionConflictError) -> Response:
    return _make_json_response(error.current, HTTPStatus.CONFLICT)


def _handle_internal_error(_request: Request, error: Exception) -> Response:
    """Respond to a bug. Starlette then raises `error` again, and uvicorn logs its traceback."""
    message = f"internal error in fewparts ({type(error).__name__}); see the terminal for details."
    return _make_json_response(message, HTTPStatus.INTERNAL_SERVER_ERROR)


def _make_not_found_response() -> Response:
    return _make_json_response("no such image, file or endpoint", HTTPStatus.NOT_FOUND)


def _make_json_response(value: object, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(encode_json(value), status, media_type="application/json")
