"""Lists come in pages, and the cursor remembers the filters."""

from world import pick, refusal


async def some_cancelled(merchant):
    """Nine bills, of which every other one is cancelled. Gives the ids of those."""
    bills = await merchant.bills([("ok",)] * 9)
    return [(await merchant.cancel(bill))["id"] for bill in bills[::2]]


async def test_the_cursor_alone_continues_a_filtered_list_to_its_end(merchant):
    cancelled = await some_cancelled(merchant)

    pages = [await merchant.get("/v1/bills", state="CANCELLED", limit=2)]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(await merchant.get("/v1/bills", cursor=cursor))

    ids = [pick(page["data"], "id") for page in pages]
    assert ids == [cancelled[:2], cancelled[2:4], cancelled[4:]]


async def test_a_cursor_takes_the_same_filters_and_no_others(merchant):
    cancelled = await some_cancelled(merchant)
    cursor = (await merchant.get("/v1/bills", state="CANCELLED", limit=2))["next_cursor"]

    same = await merchant.get("/v1/bills", cursor=cursor, state="CANCELLED", limit=3)
    other = await merchant.send("GET", "/v1/bills", params={"cursor": cursor, "state": "FAILED"})

    assert (pick(same["data"], "id"), same["next_cursor"]) == (cancelled[2:], None)
    assert refusal(other) == (422, "INVALID_CURSOR")


async def test_changes_between_pages_neither_skip_nor_repeat_a_row(merchant):
    bills = await merchant.bills([("ok",)] * 4)
    first = await merchant.get("/v1/bills", state="SCHEDULED", limit=2)

    await merchant.cancel(bills[0])
    bills.append(await merchant.bill("ok"))
    rest = await merchant.get("/v1/bills", cursor=first["next_cursor"], limit=10)

    assert pick(first["data"] + rest["data"], "id") == pick(bills, "id")


async def test_the_cursor_of_another_merchant_or_the_operator_shows_nothing_of_theirs(
    world, merchant
):
    await merchant.bills([("ok",)] * 3)
    stranger = await world.merchant()

    for holder in merchant, world.operator:
        cursor = (await holder.get("/v1/bills", limit=1))["next_cursor"]
        response = await stranger.send("GET", "/v1/bills", params={"cursor": cursor})
        assert response.status_code in (200, 404, 422)
        assert not response.json().get("data")
