"""The web console: pages rendered on the server, over the same `Reach` and rights as the API."""
