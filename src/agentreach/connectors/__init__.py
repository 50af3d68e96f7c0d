"""One module per outside system, written on the public tool API alone."""
