"""Connections to a database on another machine verify its certificate, unless their URL says otherwise."""

import os
import re
import ssl
from collections.abc import Mapping
from typing import Any

from agentreach.i18n import phrase
from agentreach.net.addresses import is_loopback

_ABOUT_TLS = re.compile(r"\bSSL\b|certificate")
POSTGRES_ADVICE = phrase(
    "database.tls", authority="sslrootcert", unverified="sslmode=require", plain="sslmode=disable"
)
MYSQL_ADVICE = phrase(
    "database.tls", authority="ssl_ca", unverified="ssl_mode=REQUIRED", plain="ssl_mode=DISABLED"
)


def is_local(host: str) -> bool:
    """With no host, or a path, the drivers stay on this machine."""
    return not host or host.startswith(("/", "@")) or is_loopback(host)


def is_about_tls(reason: object) -> bool:
    """For the choice of advice. libpq gives a failed connection no code."""
    return bool(_ABOUT_TLS.search(str(reason)))


def with_libpq_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """What the URL or one of libpq's variables says is left as it is."""

    def given(name: str) -> str:
        return str(options.get(name) or os.environ.get(f"PG{name.upper()}", ""))

    hosts = given("hostaddr") or given("host")
    # A service's file may name any host.
    stays_here = all(map(is_local, hosts.split(","))) and bool(hosts or not given("service"))
    mode = given("sslmode") or ("" if stays_here else "verify-full")
    defaults = {"sslmode": mode} if mode else {}
    own_authorities = os.path.expanduser("~/.postgresql/root.crt")  # noqa: PTH111, which raises with no home
    if mode == "verify-full" and not (given("sslrootcert") or os.access(own_authorities, os.R_OK)):
        # The OpenSSL inside psycopg's wheel does not know where this system keeps its authorities.
        defaults["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    return {**options, **defaults}
