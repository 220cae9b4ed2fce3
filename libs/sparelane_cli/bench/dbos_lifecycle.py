"""The baseline: a bill's life as a DBOS durable workflow, which a Python team would pick instead.

    BASELINE_DSN=postgresql://… python -m sparelane_cli.bench.dbos_lifecycle BILLS

The last line printed is JSON with `bills_per_second`.

It is generous to DBOS. One monolith per core, six durable steps a bill, an instant in-process
provider, no API, no webhooks, no events, no declines, no reconciliation, and each ledger posting
is an append with no balance to keep.
"""

import json
import multiprocessing
import os
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier

import sqlalchemy as sa
from dbos import DBOS, SetWorkflowID, SQLAlchemyDatasource

Bill = dict[str, str | int]

THREADS = 4
SCHEMA = """
drop schema if exists baseline cascade;
create schema baseline;
create table baseline.bills (id text primary key, merchant int, cents bigint, state text);
create table baseline.attempts (id text primary key, bill text unique, state text);
create table baseline.entries (id bigserial primary key, bill text, account text, cents bigint);
create table baseline.allocations (bill text primary key, merchant int, cents bigint);
"""
ACCEPT = ["insert into baseline.bills values (:id, :merchant, :cents, 'SCHEDULED')"]
ATTEMPT = [
    "update baseline.bills set state = 'COLLECTING' where id = :id",
    "insert into baseline.attempts values (:id, :id, 'SUBMITTED')",
]
COLLECT = [
    "update baseline.attempts set state = 'SUCCEEDED' where id = :id",
    "update baseline.bills set state = 'COLLECTED' where id = :id",
]
SETTLE = [
    "insert into baseline.entries (bill, account, cents)"
    " values (:id, 'provider', :cents), (:id, 'merchant', 0 - :cents)"
]
ALLOCATE = ["insert into baseline.allocations values (:id, :merchant, :cents)"]


def work(dsn: str, bills: int, ready: Barrier, spans: "Queue[tuple[float, float]]") -> None:
    DBOS(
        config={
            "name": "baseline",
            "system_database_url": dsn,
            "log_level": "ERROR",
            "executor_id": uuid.uuid4().hex,
        }
    )
    database = SQLAlchemyDatasource.create(dsn)

    @database.transaction(isolation_level="READ COMMITTED")
    def write(statements: list[str], bill: Bill) -> None:
        for statement in statements:
            database.sql_session().execute(sa.text(statement), bill)

    @DBOS.step()
    def charge(bill: Bill) -> str:
        return "SUCCEEDED"

    @DBOS.workflow()
    def lifecycle(bill: Bill) -> None:
        write(ACCEPT, bill)
        write(ATTEMPT, bill)
        charge(bill)
        write(COLLECT, bill)
        write(SETTLE, bill)
        write(ALLOCATE, bill)

    def run(number: int) -> None:
        bill: Bill = {"id": uuid.uuid4().hex, "merchant": number % 50, "cents": 1000 + number}
        with SetWorkflowID(str(bill["id"])):
            lifecycle(bill)

    DBOS.launch()
    ready.wait()
    start = time.time()
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(bills)))
    spans.put((start, time.time()))
    DBOS.destroy()


def run_workers(dsn: str, workers: int, bills_each: int) -> float:
    context = multiprocessing.get_context("spawn")
    ready = context.Barrier(workers)
    spans: Queue[tuple[float, float]] = context.Queue()
    processes = [
        context.Process(target=work, args=(dsn, bills_each, ready, spans)) for _ in range(workers)
    ]
    for process in processes:
        process.start()
    timed = [spans.get(timeout=600) for _ in processes]
    for process in processes:
        process.join()
    return max(end for _, end in timed) - min(start for start, _ in timed)


def main(dsn: str, bills: int) -> None:
    dsn = dsn.replace("postgresql:", "postgresql+psycopg:")
    workers = os.cpu_count() or 1
    each = bills // workers
    with sa.create_engine(dsn, isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql(SCHEMA)
        run_workers(dsn, 1, 0)  # DBOS creates its own tables outside the timing.
        seconds = run_workers(dsn, workers, each)
        done = connection.exec_driver_sql("select count(*) from baseline.allocations").scalar_one()
    if done != each * workers:
        sys.exit(f"only {done} of {each * workers} bills finished")
    rate = round(done / seconds, 1)
    print(json.dumps({"bills": done, "seconds": round(seconds, 2), "bills_per_second": rate}))


if __name__ == "__main__":
    main(os.environ["BASELINE_DSN"], int(sys.argv[1]))
