"""What each connector's tools cost, at a usual size and at ten times that."""
