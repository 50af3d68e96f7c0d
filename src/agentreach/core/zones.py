"""Time zones, by their IANA names."""

import os
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from agentreach.i18n import phrase


def checked_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise ValueError(phrase("zone.unknown", name=str(name)[:60])) from None


def host_zone() -> str | None:
    """None where the host's zone has no IANA name, as with `TZ=CST-8`."""
    from tzlocal import get_localzone_name

    try:
        return checked_zone(os.environ.get("TZ", "").removeprefix(":") or get_localzone_name())
    except (ValueError, LookupError):
        return None


def local_time(at: float, zone: str | None) -> datetime:
    """With no zone, in the host's."""
    return datetime.fromtimestamp(at, UTC).astimezone(ZoneInfo(zone) if zone else None)
