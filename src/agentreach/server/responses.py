"""JSON answers. Every error is `{"code", "message"}`, and the message gives the next move."""

import math
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from agentreach.api.types import StoreError
from agentreach.core import codec, errors
from agentreach.core.schemas import field_path
from agentreach.i18n import phrase

_STATUS_AND_CODE: dict[type, tuple[int, str]] = {
    errors.ReachError: (400, "bad_request"),
    errors.NotAllowed: (403, "not_allowed"),
    errors.NotFound: (404, "not_found"),
    errors.Conflict: (409, "conflict"),
    errors.AlreadySettled: (409, "already_settled"),
    errors.KeyReused: (409, "key_reused"),
    errors.TooLarge: (413, "too_large"),
    errors.Busy: (429, "busy"),
    StoreError: (503, "store_failed"),
}


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return codec.encode(content)


class Refusal(HTTPException):
    """A request turned away by the HTTP layer itself."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, message, headers)
        self.code = code


def retry_after(seconds: float) -> dict[str, str]:
    return {"Retry-After": str(math.ceil(seconds))}


def error_response(error: Exception) -> Response:
    refusal = as_refusal(error)
    return Json({"code": refusal.code, "message": refusal.detail}, refusal.status_code, refusal.headers)


async def handle_error(_: Request, error: Exception) -> Response:
    return error_response(error)


def as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case errors.ReachError():
            status, code = next(filter(None, map(_STATUS_AND_CODE.get, type(error).__mro__)))
            return Refusal(status, code, str(error), retry_after(1) if status in (429, 503) else None)
        case RequestValidationError():
            return Refusal(400, "bad_request", " ".join(map(_explained, error.errors()[:5])))
        case HTTPException():
            code = {404: "no_such_route", 405: "wrong_method"}.get(error.status_code, "bad_request")
            return Refusal(error.status_code, code, f"{error.detail}. /docs lists the routes.", error.headers)
    return Refusal(500, "internal_error", phrase("server.failed"))


def _explained(problem: Mapping[str, Any]) -> str:
    part, *path = problem["loc"]
    subject = f"`{codec.clip(field_path(path), 100)}`" if path else f"The {part}"
    if problem["type"] == "missing":
        return f"{subject} is required. Add it."
    if problem["type"] in ("model_attributes_type", "model_type", "dict_type"):
        return f"{subject} should be a JSON object."
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{subject}: {reason}" + ("" if reason.endswith((".", "?", "…")) else ".")
