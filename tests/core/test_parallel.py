import io
import threading

import pytest
from threadpoolctl import threadpool_info

from fdfi.core import parallel


def blas_threads(_=None):
    import numpy  # noqa: F401  (loads BLAS)

    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_workers_start_no_threads_of_their_own():
    before = blas_threads()
    inside = parallel.run_tasks(lambda _: (parallel.worker_count(None), blas_threads()), [1, 2], 2)
    assert list(inside) == [(1, {1})] * 2
    assert blas_threads() == before


def test_unsafe_tasks_stay_on_the_calling_thread_unless_asked():
    def threads(n_jobs):
        tasks = parallel.run_tasks(
            lambda _: threading.get_ident(), range(4), n_jobs, threads_by_default=False
        )
        return set(tasks)

    assert threads(None) == {threading.get_ident()}
    assert threading.get_ident() not in threads(2)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_shows_progress_in_a_terminal(monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(parallel, "_SECONDS_BEFORE_PROGRESS", -1)
    assert list(parallel.run_tasks(abs, [-1, -2, -3], 1, progress="Counting")) == [1, 2, 3]
    assert ("Counting" in stderr.getvalue()) == is_terminal
