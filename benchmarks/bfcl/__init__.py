"""The ground truth of BFCL multi-turn, replayed through Agent-Reach with and without crashes."""
