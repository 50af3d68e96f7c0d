"""What the model is sent: instructions, history and memory, within its window."""
