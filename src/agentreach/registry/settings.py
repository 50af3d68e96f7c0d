"""The `[registry]` table."""

from pydantic import BaseModel, ConfigDict, field_validator


class RegistrySettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    hosts: list[str] = []
    """The hosts that HTTP tools registered at run time may call."""

    @field_validator("hosts")
    @classmethod
    def _are_hosts(cls, hosts: list[str]) -> list[str]:
        from agentreach.net.hosts import Hosts

        Hosts(hosts)
        return hosts
