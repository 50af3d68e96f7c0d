"""The types, limits and parsers of lower layers that the functions here take or return."""

# ruff: noqa: F401
# mypy: implicit-reexport

from agentreach.audit.entries import AuditEntry
from agentreach.audit.verification import Verification
from agentreach.context.memory import Memory
from agentreach.credentials.base import MAX_CHARACTERS as MAX_TOKEN_CHARACTERS
from agentreach.credentials.vault import Vault
from agentreach.dispatch.intake import MAX_NAME_CHARACTERS, Accepted, TaskOptions
from agentreach.dispatch.sequences import SavedSequence
from agentreach.dispatch.undo import LeftAsIs, Undo
from agentreach.dispatch.uploads import MAX_FILES, MAX_UPLOAD_BYTES, Upload, check_upload_limits
from agentreach.models.choice import unlisted_model
from agentreach.models.load import model_from_environment
from agentreach.notify.settings import WebhookSettings
from agentreach.policy.proposal import Verdict
from agentreach.registry.history import Change
from agentreach.registry.labelled import MAX_REQUESTS, labelled, parse_labelled, read_text
from agentreach.registry.links import Link, ToolMap
from agentreach.registry.lint import Finding
from agentreach.registry.names import has_an_address, wire_name
from agentreach.registry.stats import Stats, quantile
from agentreach.registry.task_tools import TaskTool
from agentreach.registry.views import ToolLine, ToolView
from agentreach.results.reading import StoredResult
from agentreach.results.sorting import NumberedRows, Window
from agentreach.results.summaries import WHOLE_BYTES
from agentreach.routing.evaluation import Evaluation
from agentreach.routing.finder import FEW_TOOLS
from agentreach.store.channels import CHANNELS
from agentreach.store.database import StoreError
from agentreach.store.listing import TaskLine
from agentreach.store.overview import SAMPLE, Period
from agentreach.triggers.cloud_events import from_request, payload_of
from agentreach.triggers.engine import Trigger
from agentreach.triggers.event_triggers import Emitted
from agentreach.triggers.needs import Needs
from agentreach.triggers.schedules import MAX_PREVIEWED, Schedule, preview
from agentreach.triggers.sources.webhook import PATH as WEBHOOK_PATH
from agentreach.triggers.sources.webhook import BadSignature
