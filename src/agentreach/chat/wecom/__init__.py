"""WeCom, over the long connection of a smart bot."""
