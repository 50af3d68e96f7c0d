"""The one place that opens an aiohttp session, so that every request meets the same proxy rule."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import aiohttp
from yarl import URL

from agentreach.core.errors import ConfigError
from agentreach.i18n import joined, phrase
from agentreach.net.proxies import proxy_for, scheme_of


class ProxyError(aiohttp.ClientConnectionError):
    """The request did not get past the proxy, so nothing was sent. The message holds no password."""

    def __init__(self, message: str, *, retryable: bool) -> None:
        super().__init__(message)
        self.retryable = retryable


def open_session(
    timeout: aiohttp.ClientTimeout,
    *,
    choose_proxy: Callable[[URL], URL | None] = proxy_for,
    middlewares: Sequence[aiohttp.ClientMiddlewareType] = (),
    keeps_cookies: bool = False,
    **connector: Any,
) -> aiohttp.ClientSession:
    """`connector` takes the options of aiohttp's `TCPConnector`."""
    # aiohttp's `trust_env` would go to a thread on every request, and send the passwords in ~/.netrc.
    proxy_of_origin = lru_cache(maxsize=256)(choose_proxy)

    async def through_proxy(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        try:
            request.proxy = proxy_of_origin(request.url.origin())
            return await send(request)
        except ConfigError as error:
            raise ProxyError(str(error), retryable=False) from None
        except aiohttp.ClientProxyConnectionError as error:
            problem = phrase("http.proxy_unreachable", host=error.host, port=error.port)
            raise ProxyError(joined([problem, _advice(request.url)]), retryable=True) from None
        except aiohttp.ClientHttpProxyError as error:
            problem = phrase("http.proxy_refused", status=error.status)
            raise ProxyError(joined([problem, _advice(request.url)]), retryable=error.status >= 500) from None

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(**connector),
        cookie_jar=None if keeps_cookies else aiohttp.DummyCookieJar(),
        timeout=timeout,
        middlewares=[*middlewares, through_proxy],
    )


def _advice(url: URL) -> str:
    return phrase("proxy.advice", scheme=scheme_of(url).upper(), host=url.host)
