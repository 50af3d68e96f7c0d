import time


class Clock:
    """Real time, which a test can move forward."""

    def __init__(self):
        self.ahead_seconds = 0

    def __call__(self):
        return time.time() + self.ahead_seconds

    def advance(self, seconds):
        self.ahead_seconds += seconds
