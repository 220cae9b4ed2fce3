async def test_a_stranger_is_shown_how_to_sign_in(open_tab):
    tab = await open_tab("phone")
    await tab.go("/")
    assert "sparelane sign-in --url" in await tab.text()
