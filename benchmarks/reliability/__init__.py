"""Twenty-step tasks against an API that fails, stalls or drops requests."""
