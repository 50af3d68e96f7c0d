"""For testing your tools and policies without a provider."""

from agentreach.models.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
