"""Shop tasks on a real model, through Agent-Reach and through a plain tool loop."""
