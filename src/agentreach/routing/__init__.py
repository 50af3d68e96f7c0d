"""Which tools to show the model."""
