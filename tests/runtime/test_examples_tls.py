import sys
from pathlib import Path

from command_line import run
from programs import needs

from sparelane.bills.v1.bills_pb2 import Bill
from sparelane.core.v1.core_pb2 import Event
from sparelane_cli.secrets import make_secrets

EXAMPLES = Path(__file__).parents[2] / "examples"


@needs("grpcurl")
async def test_the_examples_connect_with_the_subscribers_certificate(lab, tmp_path):
    make_secrets(tmp_path, certificates=True)
    bills = await lab.start(await lab.built("bills", tls_dir=tmp_path / "bills-tls"))
    address, tls, key = lab.peers["bills"], tmp_path / "subscriber-tls", lab.keys.operator

    async def collect(tx):
        tx.emit("bill.collected", Bill(id="bill_1", collected_cents=5), Event())

    await bills.database.transact(collect)
    subscriber = sys.executable, EXAMPLES / "subscriber.py", address, tmp_path / "db"
    assert await run(*subscriber, "--tls", tls, KEY=key) == (0, "1 bill_1 5\n", "")
    # It stops at its write, for which an operator must name a merchant.
    explored = await run(EXAMPLES / "grpcurl.sh", address, tls, KEY=key)
    assert "sparelane.bills.v1.BillService" in explored.stdout
