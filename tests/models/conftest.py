import os

import pytest

from agentreach.models import remote
from agentreach.models.load import load_model


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in os.environ:
        if name.upper().endswith(
            ("_API_KEY", "_BASE_URL", "_MODEL", "_ENDPOINT", "_PROXY", "_TOKEN")
        ) or name.startswith(("AWS_", "GOOGLE_", "CLOUD_ML_")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(remote, "FIRST_BACKOFF_SECONDS", 0.001)


@pytest.fixture
async def load():
    """`load_model`, for models that are closed after the test."""
    models = []

    def loading(settings):
        models.append(load_model(settings))
        return models[-1]

    yield loading
    for model in models:
        await model.close()
