"""Where a run's time goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

_LEAST_WORK_PER_SAVE = 20  # in multiples of the time that the last save took


class Pace:
    def __init__(self, done: int, images_in_a_step: int) -> None:
        self._logged, self._images_in_a_step = done, images_in_a_step
        self._began = self._logged_at = self._saved_at = perf_counter()
        self._waited = self._save_seconds = 0.0

    @property
    def seconds(self) -> float:
        return perf_counter() - self._began

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Count the time within as spent waiting for data."""
        started = perf_counter()
        yield
        self._waited += perf_counter() - started

    def row(self, done: int) -> dict[str, float]:
        """Return the log's figures for the stretch since the last call."""
        now, images = perf_counter(), self._images_in_a_step * (done - self._logged)
        row = {
            "images_per_second": round(images / (now - self._logged_at), 1),
            "data_seconds": round(self._waited, 3),
        }
        self._logged, self._logged_at, self._waited = done, now, 0.0
        return row

    def may_save(self, interval_seconds: float) -> bool:
        worked = perf_counter() - self._saved_at
        return worked >= max(interval_seconds, _LEAST_WORK_PER_SAVE * self._save_seconds)

    @contextmanager
    def saving(self) -> Iterator[None]:
        started = perf_counter()
        yield
        self._saved_at = perf_counter()
        self._save_seconds = self._saved_at - started
