"""What the HTTP service costs."""
