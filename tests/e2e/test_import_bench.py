import pytest
from command_line import sparelane


@pytest.mark.slow
async def test_every_import_and_list_is_measured():
    ended = await sparelane("bench", "imports", "--rows", "20", "--json")

    assert (ended.status, ended.json["violations"]) == (0, 0)
    imports, lists = ended.json["imports"], ended.json["lists"]
    assert list(imports) == ["customers", "mandates", "bills", "payments"]
    assert all(each["rows"] == 20 and each["peak_memory_mb"] for each in imports.values())
    assert (lists["bills by state"]["rows"], lists["bills by external_id"]["rows"]) == (20, 1)
