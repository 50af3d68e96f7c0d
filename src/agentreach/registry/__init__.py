"""The tools that an app offers."""
