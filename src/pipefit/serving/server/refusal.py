"""How any part of the server turns a request down."""

from http import HTTPStatus


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def bad_request(message: str) -> Refusal:
    return Refusal(HTTPStatus.BAD_REQUEST, message)


def too_large(message: str) -> Refusal:
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)


def full() -> Refusal:
    return Refusal(HTTPStatus.TOO_MANY_REQUESTS, "The server has no room for this request now. Send it again shortly.")


def too_slow() -> Refusal:
    return Refusal(HTTPStatus.REQUEST_TIMEOUT, "The body took too long to arrive.")
