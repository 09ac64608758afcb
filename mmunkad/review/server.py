"""The review page's server.

It listens on loopback. Every address starts with a secret that only the printed link has, so neither another site in
the same browser nor another user of the machine can reach it. Photos are asked for by the number of a box,
never by path.
"""

import io
import logging
import secrets
from functools import lru_cache
from typing import Any

import numpy as np
from flask import Blueprint, Flask, Response, abort, jsonify, request
from PIL import Image
from werkzeug.serving import BaseWSGIServer, make_server

from mmunkad.datasets.writers import WRITERS
from mmunkad.errors import UserError
from mmunkad.review.board import Board
from mmunkad.review.jobs import Jobs
from mmunkad.review.session import Review
from mmunkad.runtime.drawing import draw_crop
from mmunkad.runtime.images import read_image

HOST = "127.0.0.1"
CROP_SIDE, PHOTO_SIDE = 192, 1600
MOST_BYTES = 32 * 2**20  # of a request
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _jpeg(picture: Image.Image) -> Response:
    picture.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return Response(encoded.getvalue(), mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=86400"})


def _overview(review: Review, board: Board) -> dict[str, Any]:
    corrected = np.flatnonzero((board.corners != review.found.boxes.boxes).any(1))
    return {
        "version": review.log.lines,
        "decisions": len(review.log.standing),
        "data": review.found.images.name,
        "total": len(board.named),
        "classes": review.classes(board),
        "piles": [{"key": key, "boxes": rows.tolist()} for key, rows in board.piles.values()],
        "corrected": {int(row): board.corners[row].tolist() for row in corrected},
    }


def _routes(review: Review, jobs: Jobs) -> Blueprint:
    page, found = Blueprint("page", __name__, static_folder="static"), review.found

    @lru_cache(8)
    def pixels(image: int) -> np.ndarray:
        return read_image(found.images.images[image].path)

    def image_of(row: int) -> int:
        return int(found.boxes.images[row]) if row < len(found.boxes) else abort(404)

    def asked() -> dict[str, Any]:
        return content if isinstance(content := request.get_json(), dict) else abort(400)

    @page.get("/")
    def index() -> Response:
        return page.send_static_file("index.html")

    @page.get("/overview")
    def overview() -> Response:
        with review.current() as board:
            unchanged = request.args.get("version") == str(review.log.lines)
            return jsonify(None if unchanged else _overview(review, board))

    @page.post("/decide")
    def decide() -> Response:
        review.decide(asked())
        return overview()

    @page.get("/box/<int:row>")
    def box(row: int) -> Response:
        record = found.images.images[image_of(row)]
        labels = zip(record.boxes.tolist(), (found.images.classes[label] for label in record.labels), strict=True)
        own = {"corners": review.board().corners[row].tolist(), "score": float(found.boxes.scores[row])}
        return jsonify(name=record.name, width=record.width, height=record.height, labels=list(labels), **own)

    @page.get("/crop/<int:row>")
    def crop(row: int) -> Response:
        return _jpeg(draw_crop(pixels(image_of(row)), [(review.board().corners[row], "#ffd43b")], CROP_SIDE))

    @page.get("/photo/<int:row>")
    def photo(row: int) -> Response:
        picture = Image.fromarray(pixels(image_of(row)))
        picture.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
        return _jpeg(picture)

    @page.get("/job")
    def job() -> Response:
        return jsonify(jobs.state)

    @page.post("/teach")
    def teach() -> Response:
        jobs.teach()
        return job()

    @page.post("/write")
    def write() -> Response:
        format = asked().get("format") or None
        jobs.write(format if format in (None, *WRITERS) else abort(400))
        return job()

    return page


def make_app(review: Review, secret: str, **options: Any) -> Flask:
    """`options` are `OpenSetDetector`'s, for teaching."""
    app = Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=MOST_BYTES)
    app.register_blueprint(_routes(review, Jobs(review, **options)), url_prefix=f"/{secret}")

    @app.before_request
    def refuse_other_pages() -> None:
        if request.origin not in (None, request.host_url.rstrip("/")):
            abort(403)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    for kind in (UserError, OSError):
        app.register_error_handler(kind, lambda error: (jsonify(error=str(error)), 409))
    return app


def open_server(review: Review, port: int, **options: Any) -> tuple[BaseWSGIServer, str]:
    """A server that is listening, and the link to its page. Port 0 is any free one."""
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # it would print every request, with the secret
    secret = secrets.token_urlsafe(16)
    server = make_server(HOST, port, make_app(review, secret, **options), threaded=True)
    return server, f"http://{HOST}:{server.port}/{secret}/"
