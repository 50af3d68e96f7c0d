"""Telling errors that may pass from the rest, by name, so that no HTTP client or driver need be imported."""

_TIMEOUTS = {"TimeoutError", "TimeoutException", "Timeout"}
_TRANSIENT = {"ConnectionError", "ClientConnectionError", "ClientPayloadError", "TransportError", "URLError"}


def code_for(error: BaseException) -> str:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return "timeout" if kinds & _TIMEOUTS else "connection_error" if kinds & _TRANSIENT else "exception"
