"""A strong model's recorded conversations, replayed to count what Agent-Reach would hinder and cost."""
