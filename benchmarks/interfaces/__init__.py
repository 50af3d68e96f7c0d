"""Each feature through each interface, at its usual size and at ten times that."""
