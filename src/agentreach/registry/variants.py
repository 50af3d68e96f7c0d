"""A tool that does another's job in another way is held to the limits that the app has put on that one."""

import dataclasses
import logging
from functools import lru_cache
from typing import Any

from agentreach.toolkit.tools import Tool

log = logging.getLogger("agentreach")


@lru_cache(256)  # tools are compared by identity, and an unchanged one must stay the same
def limited_like(variant: Tool, original: Tool) -> Tool:
    """The variant's own roles, rate and bounds replace the original's."""
    bounds = variant.bounds or {path: it for path, it in original.bounds.items() if variant.takes(path)}
    lost = [] if variant.bounds else sorted(original.bounds.keys() - bounds.keys())
    if lost and variant.enabled and original.enabled:
        log.warning(
            'Tool "%s" is off, since it would get round the bound on "%s" of %s. '
            'To use it, give it bounds of its own, or set its variant_of to "".',
            variant.name,
            lost[0],
            original.name,
        )
    limits: dict[str, Any] = {
        "enabled": variant.enabled and original.enabled and not lost,
        "risk": max(variant.risk, original.risk),
        "needs_approver": variant.needs_approver or original.needs_approver,
        "requires": tuple(dict.fromkeys([*variant.requires, *original.requires])),
        "roles": variant.roles or original.roles,
        "rate": variant.rate or original.rate,
        "bounds": bounds,
    }
    changed = {key: value for key, value in limits.items() if value != getattr(variant, key)}
    return dataclasses.replace(variant, **changed) if changed else variant
