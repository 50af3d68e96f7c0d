"""The application layer: all that an interface may do. Each function takes a principal and authorises it."""
