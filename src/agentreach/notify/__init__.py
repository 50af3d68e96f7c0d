"""At-least-once delivery: notices in chat or mail, and the webhooks of tasks that have ended."""
