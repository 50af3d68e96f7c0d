"""Each stated limit, tried just under and well over it, under a cap on memory and CPU time."""
