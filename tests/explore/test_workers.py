"""Requests are limited, can be stopped, and do not wait for each other."""

import asyncio
import functools
import multiprocessing
import os

import pytest
from explore import jobs

from flowlab.explore import workers

NO_LIMIT = 10_000


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(workers, "_GRACE", 0)
    before = set(multiprocessing.active_children())
    yield workers.Pool()
    for process in set(multiprocessing.active_children()) - before:
        process.kill()


def run(pool, job, seconds=NO_LIMIT, is_wanted=lambda: True, report=lambda is_compiling: None):
    return pool.run(job, seconds, is_wanted, report)


def test_a_job_is_killed_at_its_limit(pool):
    worker = asyncio.run(run(pool, os.getpid))
    (process,) = (child for child in multiprocessing.active_children() if child.pid == worker)
    assert "no answer within 0.1 seconds" in asyncio.run(run(pool, jobs.never_end, 0.1))["error"]
    process.join()
    assert process.exitcode < 0 and asyncio.run(run(pool, os.getpid)) != worker


def test_an_endless_job_holds_up_no_other_and_stops_when_it_is_not_wanted(pool):
    async def both():
        answers = []
        endless = asyncio.create_task(run(pool, jobs.never_end, is_wanted=lambda: not answers))
        await asyncio.sleep(0)
        answers.append(await run(pool, functools.partial(pow, 2, 5)))
        return answers[0], await endless

    assert asyncio.run(both()) == (32, {"error": "A newer request stopped this one."})


def test_compiling_is_reported_and_does_not_count_against_the_limit(pool, tmp_path):
    # The worker first imports the jobs, which does count.
    assert asyncio.run(run(pool, functools.partial(jobs.compile_until, tmp_path))) == "compiled"
    job, reports = functools.partial(jobs.compile_until, tmp_path / "done"), []

    def report(is_compiling):
        reports.append(is_compiling)
        if sum(reports) == 2:
            (tmp_path / "done").touch()

    assert asyncio.run(run(pool, job, 1.5, report=report)) == "compiled"


def test_the_pool_survives_a_crash_and_an_exception(pool):
    assert "ended without an answer" in asyncio.run(run(pool, jobs.crash))["error"]
    assert "ZeroDivisionError" in asyncio.run(run(pool, functools.partial(divmod, 1, 0)))["error"]
    assert asyncio.run(run(pool, functools.partial(pow, 2, 5))) == 32
