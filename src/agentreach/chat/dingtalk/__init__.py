"""DingTalk, over the Stream connection of an internal app."""
