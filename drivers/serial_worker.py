"""A thread that runs blocking calls one at a time."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

type _Job = tuple[Callable[[], Any], Future[Any]]


class SerialWorker:
    """Runs calls in submission order, urgent ones first. The thread starts on demand.

    It is a daemon thread, unlike an executor's, so a call that never returns cannot block the process's
    exit. The queues are bounded by the number of callers, since each waits for its call or cancels it.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._urgent_jobs: deque[_Job] = deque()
        self._normal_jobs: deque[_Job] = deque()
        self._condition = threading.Condition()
        self._has_thread = False
        self._exit_when_idle = False

    @property
    def has_urgent_call(self) -> bool:
        """Whether an urgent call is queued."""
        return bool(self._urgent_jobs)

    def submit[T](
        self, call: Callable[[], T], *, is_urgent: bool = False, exit_when_idle: bool = False
    ) -> Future[T]:
        """Schedule `call`. It never runs if the future is cancelled while it is queued.

        The thread exits when the queues are empty if the latest submission had `exit_when_idle`.
        """
        future: Future[T] = Future()
        with self._condition:
            self._exit_when_idle = exit_when_idle
            if not self._has_thread:
                future.set_running_or_notify_cancel()
                threading.Thread(
                    target=self._run_jobs, args=[(call, future)], name=self._name, daemon=True
                ).start()
                self._has_thread = True
                return future
            # Otherwise cancelled calls would accumulate behind one that hangs.
            self._normal_jobs = deque(job for job in self._normal_jobs if not job[1].cancelled())
            queue = self._urgent_jobs if is_urgent else self._normal_jobs
            queue.append((call, future))
            self._condition.notify()
        return future

    def _run_jobs(self, job: _Job | None) -> None:
        while job:
            call, future = job
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
            job = self._wait_for_job()

    def _wait_for_job(self) -> _Job | None:
        """Return the next job that is not cancelled, or None if the thread must exit."""
        with self._condition:
            while True:
                if queue := self._urgent_jobs or self._normal_jobs:
                    call, future = queue.popleft()
                    if future.set_running_or_notify_cancel():
                        return call, future
                elif self._exit_when_idle:
                    self._has_thread = False
                    return None
                else:
                    self._condition.wait()
