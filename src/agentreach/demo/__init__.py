"""`reach demo`: a sample shop, with real tools on it."""
