"""Feishu and Lark, over the long connection of a self-built app."""
