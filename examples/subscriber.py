"""Keeps a SQLite table of collected bills. However it is stopped, it misses and repeats nothing.

KEY=OPERATOR_KEY python examples/subscriber.py BILLS_ADDRESS DATABASE [--follow] [--tls DIR]
"""

import argparse
import sqlite3
import sys
import time
from pathlib import Path

import grpc
from channels import authorization, open_channel

from sparelane.bills.v1.bills_pb2 import Bill
from sparelane.core.v1.core_pb2 import Events, LogEntry
from sparelane.core.v1.runtime_pb2 import ReadEventsRequest
from sparelane.core.v1.runtime_pb2_grpc import RuntimeServiceStub

SCHEMA = """
CREATE TABLE IF NOT EXISTS cursor AS SELECT 0 AS sequence, x'' AS digest;
CREATE TABLE IF NOT EXISTS collected (sequence INTEGER PRIMARY KEY, bill_id TEXT, cents INTEGER);
"""


def apply(db: sqlite3.Connection, entry: LogEntry) -> None:
    """The effects and the cursor commit together."""
    with db:
        (digest,) = db.execute("SELECT digest FROM cursor").fetchone()
        if digest and digest != entry.previous_digest:
            sys.exit("This is not the log that was being read. Has it been restored from a backup?")
        events = Events.FromString(entry.events).events
        for sequence, event in enumerate(events, entry.first_sequence):
            # Any other type is passed over, those of later releases too.
            if event.type == "bill.collected":
                bill = Bill.FromString(event.data.value)
                row = sequence, bill.id, bill.collected_cents
                db.execute("INSERT INTO collected VALUES (?, ?, ?)", row)
                print(*row, flush=True)
        db.execute(
            "UPDATE cursor SET sequence = ?, digest = ?", (entry.last_sequence, entry.digest)
        )


def read(db: sqlite3.Connection, address: str, tls_dir: Path | None, *, follow: bool) -> None:
    while True:
        (sequence,) = db.execute("SELECT sequence FROM cursor").fetchone()
        request = ReadEventsRequest(after_sequence=sequence, follow=follow)
        try:
            # A new channel each time, since the certificate may have been renewed.
            with open_channel("bills", address, tls_dir) as channel:
                log = RuntimeServiceStub(channel)
                for entry in log.ReadEvents(request, metadata=authorization()):
                    apply(db, entry)
        except grpc.RpcError as error:
            # A stream ends whenever its replica does. EVENTS_ARCHIVED needs a person.
            if not follow or error.code().name not in ("UNAVAILABLE", "CANCELLED"):
                sys.exit(error.details())
            print("Trying again:", error.details(), file=sys.stderr)
        if not follow:
            return
        time.sleep(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("database")
    parser.add_argument("--follow", action="store_true", help="wait for more at the end")
    parser.add_argument("--tls", type=Path)
    given = parser.parse_args()
    database = sqlite3.connect(given.database)
    database.executescript(SCHEMA)
    read(database, given.address, given.tls, follow=given.follow)
