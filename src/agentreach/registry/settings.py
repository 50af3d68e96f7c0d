"""The `[registry]` table."""

from pydantic import BaseModel, ConfigDict


class RegistrySettings(BaseModel):
    model_config = ConfigDict(extra="forbid")
