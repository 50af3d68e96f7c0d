"""A trigger whose tasks show what data they were given."""

from agentreach.testing import call
from tests.support.tasks import recorder

SCRIPT = ["(the runtime's own turn)", call("look", what="$r1"), "Finished."]
ANY_EVENT = {"any": {"event": "*", "task": "Look at it."}}


def looking(**settings):
    """Settings for a Reach, and the list of events that its tasks have read."""
    look, runs = recorder("look", "L0")
    return {"model": SCRIPT, "tools": [look], "triggers": ANY_EVENT} | settings, runs


def data_of(runs):
    return [run["what"].get("data") for run in runs]


def event(number, **more):
    return {"specversion": "1.0", "type": "stock.low", "source": "erp", "id": str(number)} | more
