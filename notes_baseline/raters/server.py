"""Serving the study's pages. They hold patient text, so they are for this machine and this token alone."""

import logging
import os
import secrets
import socket
from collections.abc import Callable
from typing import Any

import flask
import waitress
from werkzeug.wrappers import Response

from medcas_jax.errors import UserError
from notes_baseline.raters import views
from notes_baseline.raters.study import BLIND_CASES, CONFIDENCES, GROUPS, MAX_NAME_LENGTH, RaterStudy

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_MAX_REQUEST_BYTES = 10_000

_log = logging.getLogger(__name__)


def create_app(study: RaterStudy, horizon_days: float, simulated: bool) -> flask.Flask:
    """Builds the raters' pages, and the lead's under `/lead/`."""
    app = flask.Flask(__name__)
    _guard(app, study)
    app.jinja_env.globals.update(
        total=len(study.cases),
        blind=BLIND_CASES,
        groups=GROUPS,
        confidences=CONFIDENCES,
        max_name_length=MAX_NAME_LENGTH,
        horizon=f"{horizon_days:g}",
        simulated=simulated,
    )
    app.register_blueprint(views.joining(study))
    app.register_blueprint(views.rating(study), url_prefix="/raters/<int:index>")
    app.register_blueprint(views.leading(study), url_prefix="/lead")

    @app.errorhandler(OSError)
    def not_saved(error: OSError) -> Response:
        _log.error(f"Could not write {error.filename}: {error.strerror}. Free some disk space.")
        return views.plain(
            "Not saved: the study's folder cannot be written. Tell whoever runs it, then retry.", 507
        )

    return app


def serve(app: flask.Flask, port: int, announce: Callable[[int], None]) -> None:
    """Serves on 127.0.0.1 until interrupted. `announce` gets the port once it is open; 0 picks a free one."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UserError(f"Cannot listen on port {port}: {cause}. Choose another --port.") from error
    # Requests wait their turn whenever several raters answer at once, which is no cause for a warning.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = waitress.create_server(app, sockets=[listener], max_request_body_size=_MAX_REQUEST_BYTES)
    try:
        announce(listener.getsockname()[1])
        server.run()
    finally:
        server.close()


def _guard(app: flask.Flask, study: RaterStudy) -> None:
    """A token travels in every address, since a cookie would also go to other ports of this machine."""

    def token_of(endpoint: str | None) -> str:
        return study.lead_token if (endpoint or "").startswith("lead.") else study.token

    @app.before_request
    def refuse_strangers() -> Response | None:
        # Any port will do, so that an SSH tunnel works. Another name is how a rebound web site would arrive.
        if flask.request.headers.get("Host", "").partition(":")[0].lower() not in ("127.0.0.1", "localhost"):
            return views.plain("Open the study at 127.0.0.1.", 403)
        token = token_of(flask.request.endpoint)
        if not secrets.compare_digest(flask.request.args.get("token", "").encode(), token.encode()):
            return views.plain("Open the whole address that rate_notes printed, with its token.", 403)
        return None

    @app.url_defaults
    def add_token(endpoint: str, values: dict[str, Any]) -> None:
        values["token"] = token_of(endpoint)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response
