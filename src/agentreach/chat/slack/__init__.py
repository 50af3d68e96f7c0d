"""Slack, over Socket Mode."""

from agentreach import extras

extras.require("slack", "Slack")
