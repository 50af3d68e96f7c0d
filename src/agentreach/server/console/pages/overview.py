"""How much was done, how well, how fast and at what cost."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from starlette.responses import Response

from agentreach.api import overview
from agentreach.api.types import SAMPLE, Period, quantile
from agentreach.core.principal import AUDITOR
from agentreach.i18n import Language
from agentreach.server.console.charts import Chart, Series
from agentreach.server.console.request import PageRequest, Pages
from agentreach.server.console.templating import count
from agentreach.text.quantities import duration

pages = Pages()

SPANS = {"24h": (24, timedelta(hours=1)), "7d": (7, timedelta(days=1)), "30d": (30, timedelta(days=1))}


@pages.get("/overview")
async def show_overview(page: PageRequest) -> Response:
    span = page.given("span") if page.given("span") in SPANS else "7d"
    edges = _edges(page, *SPANS[span])
    channel = page.given("origin") or None
    periods = await overview.periods(page.reach, edges, page.who, channel)
    failing = await overview.failing_tools(page.reach, edges[0], page.who, channel)
    is_own = not page.who.holds(AUDITOR)
    start = datetime.fromtimestamp(edges[0], page.zone)
    since = start.date()
    costs = {
        by: await page.reach.costs(by, since=since, principal=page.who)
        for by in (["principal"] if is_own else ["principal", "trigger"])
    }
    return await page.render(
        "overview.html",
        span=span,
        spans=SPANS,
        periods=periods,
        median_seconds=_median(periods),
        charts=list(_charts(periods, page.language)),
        failing=failing[:8],
        failures_counted=overview.FAILURES_COUNTED,
        sample=SAMPLE,
        is_own=is_own,
        costs=costs,
        costs_since=since.isoformat(),
        conversations=await overview.conversations(page.reach, edges[0], page.who),
        kept={"since": start.strftime("%Y-%m-%dT%H:%M").removesuffix("T00:00"), "origin": channel},
    )


def _edges(page: PageRequest, number: int, length: timedelta) -> list[float]:
    """Of whole hours, or of days in the browser's time zone. The last period is the one under way."""
    start = datetime.fromtimestamp(page.now, page.zone).replace(minute=0, second=0, microsecond=0)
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
    _ = language.say
    word = language.word
    endings = [
        Series(word("success"), "accent", [it.succeeded for it in periods]),
        Series(word("failed"), "bad", [it.failed for it in periods]),
        Series(
            _("console.overview.other_endings"),
            "idle",
            [it.tasks - it.succeeded - it.failed for it in periods],
        ),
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
