"""How much was done, how well, how fast and at what cost."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from starlette.responses import Response

from agentreach.i18n import Language
from agentreach.policy import access
from agentreach.registry.stats import quantile
from agentreach.server.console.charts import Chart, Series
from agentreach.server.console.request import PageRequest, Pages
from agentreach.server.console.templating import count
from agentreach.store import overview
from agentreach.store.overview import Period
from agentreach.text.quantities import duration

pages = Pages()

SPANS = {"24h": (24, timedelta(hours=1)), "7d": (7, timedelta(days=1)), "30d": (30, timedelta(days=1))}
_FAILURES_COUNTED = 1000


@pages.get("/overview")
async def show_overview(visit: PageRequest) -> Response:
    span = visit.given("span") if visit.given("span") in SPANS else "7d"
    edges, own = _edges(visit, *SPANS[span]), access.only_own(visit.who)
    periods, failing = await visit.scan(
        lambda tx: (
            overview.periods(tx, visit.app, own, edges),
            overview.failing_tools(tx, visit.app, own, edges[0], _FAILURES_COUNTED),
        )
    )
    return await visit.render(
        "overview.html",
        span=span,
        spans=SPANS,
        periods=periods,
        median_seconds=_median(periods),
        charts=list(_charts(periods, visit.language)),
        failing=failing[:8],
        failures_counted=_FAILURES_COUNTED,
        sample=overview.SAMPLE,
        is_own=own is not None,
    )


def _edges(visit: PageRequest, number: int, length: timedelta) -> list[float]:
    """Of whole hours, or of the visitor's days. The last period is the one under way."""
    start = datetime.fromtimestamp(visit.now, visit.zone).replace(minute=0, second=0, microsecond=0)
    start = start.replace(hour=0) if length.days else start.astimezone(UTC)
    return [(start + length * step).timestamp() for step in range(1 - number, 2)]


def _median(periods: Sequence[Period]) -> float | None:
    """Each sampled task stands for as many as its period has."""
    sample = sorted((seconds, it.tasks / len(it.seconds)) for it in periods for seconds in it.seconds)
    left = sum(period.tasks for period in periods) / 2
    for seconds, weight in sample:
        if (left := left - weight) < 0:
            return seconds
    return None


def _charts(periods: Sequence[Period], language: Language) -> Iterator[Chart]:
    _, word = language.say, language.word
    endings = [
        Series(word("success"), "accent", [it.succeeded for it in periods]),
        Series(word("failed"), "bad", [it.failed for it in periods]),
        Series(word("cancelled"), "idle", [it.tasks - it.succeeded - it.failed for it in periods]),
    ]
    yield Chart(_("console.overview.volume"), endings, count)
    rates = [100 * it.succeeded / it.tasks if it.tasks else None for it in periods]
    yield Chart(
        _("console.overview.success_rate"),
        [Series(word("success"), "good", rates)],
        "{:.3g}%".format,
        most=100,
    )
    latency = [
        Series(_("console.overview.95th_percentile"), "soft", [quantile(it.seconds, 0.95) for it in periods]),
        Series(_("console.median"), "accent", [quantile(it.seconds, 0.5) for it in periods]),
    ]
    yield Chart(
        _("console.overview.latency"), latency, lambda it: language.retell(duration(it)), stacked=False
    )
    tokens = [
        Series(_("console.overview.input"), "soft", [it.input_tokens for it in periods]),
        Series(_("console.overview.output"), "accent", [it.output_tokens for it in periods]),
    ]
    yield Chart(_("console.overview.tokens"), tokens, count)
