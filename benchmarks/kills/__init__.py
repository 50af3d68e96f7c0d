"""Ten thousand kills of a process that is making writes."""
