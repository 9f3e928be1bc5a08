"""An amount that threads share, such as the pixels that may be decoded at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, Lock


class Budget:
    """A semaphore that is taken in amounts."""

    def __init__(self, total: int) -> None:
        self.total = self._free = total
        self._returned, self._next_in_line = Condition(), Lock()

    @contextmanager
    def reserve(self, amount: int) -> Iterator[None]:
        """Waits until the amount is free. More than the total waits for all of it."""
        amount = min(amount, self.total)
        # Only one thread waits for its amount, so that smaller ones cannot keep passing it.
        with self._next_in_line, self._returned:
            self._returned.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._returned:
                self._free += amount
                self._returned.notify()
