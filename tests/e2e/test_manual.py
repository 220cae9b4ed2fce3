"""Does what the README and the guides say to, in turn and on one stack."""

import re
import shlex
from datetime import datetime
from pathlib import Path

import pytest
from browser import DESKTOP, run_chromium
from command_line import SPARELANE, run
from programs import needs
from typer.main import get_command
from world import run_world

from sparelane_cli.main import app

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
PAGES = sorted((ROOT / "docs").glob("*.md"))
# test_platform.py runs the examples of the platform's guide.
GUIDES = "merchant", "finance", "operations"


@pytest.fixture(scope="module")
async def module_world():
    day = re.search(r"run dev --clock (\S+)", README)[1]
    async with run_world(start=datetime.fromisoformat(f"{day}T00:00+11:00")) as world:
        yield world


@pytest.fixture
def shell(world, tmp_path):
    """Runs a script as if in a checkout where `./run dev` is up, and gives what it prints."""
    (tmp_path / ".sparelane").symlink_to(world.stack.data)
    (tmp_path / "run").write_text(f'#!/bin/sh\nexec {shlex.join(SPARELANE)} "$@"\n')
    (tmp_path / "run").chmod(0o700)

    async def shell(script):
        ended = await run("bash", "-euo", "pipefail", "-c", script, cwd=tmp_path)
        assert ended.status == 0, ended.stdout + ended.stderr
        return ended.stdout

    return shell


@needs("chromium")
async def test_the_readme_leads_to_a_collected_bill_in_a_browser(world, shell):
    """Its steps are the script: bold is pressed, and an italic label takes the code after it."""
    section = README.partition("## A first bill")[2].partition("\n## ")[0]
    steps = re.findall(r"\*\*(.+?)\*\*|\*([^*]+)\* `(.+?)`", " ".join(section.split()))
    async with run_chromium() as chromium:
        page = await chromium.new_page(viewport=DESKTOP)
        await page.goto(await shell(re.search(r"\./run sign-in.*", section)[0]))
        for name, label, value in steps:
            if label:
                await page.get_by_label(label).first.fill(value)
                continue
            link, button = (page.get_by_role(r, name=name, exact=True) for r in ("link", "button"))
            async with page.expect_navigation() as navigation:
                await link.or_(button).first.click()
            assert (await navigation.value).ok, await page.inner_text("main")
        timeline = await page.inner_text(".timeline")
    assert "$123.45 was collected" in timeline
    assert "payout of $121.40 arrived" in timeline
    assert await world.charges({"id": page.url.rpartition("/")[2]}) == [("succeeded", 12_345)]
    told = await shell("\n".join(re.findall(r"`(\./run .+?)`", section)))
    assert "bill.collected" in told


@needs("curl", "jq")
async def test_the_guides_examples_print_what_their_comments_say(shell):
    text = "".join((ROOT / f"docs/{name}.md").read_text() for name in GUIDES)
    script = "".join(re.findall(r"```bash\n(.*?)```", text, re.DOTALL))
    comment = re.compile(r"  # (.*)")
    promised = [each.split() for each in comment.findall(script)]
    *printed, _ = (await shell(comment.sub(r"; printf '\\0'", script))).split("\0")
    ends = [each.split()[-len(words) :] for each, words in zip(printed, promised, strict=True)]
    assert ends == promised != []


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in *ROOT.glob("*.md"), *PAGES:
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (heading and heading not in anchors(target)):
                broken.append(f"{page.name}: {file}#{heading}")
    assert broken == []


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in README] == []


def test_the_manual_names_every_command_and_option():
    manual = "".join(page.read_text() for page in PAGES)
    missing, groups = [], [("", get_command(app))]
    for prefix, group in groups:
        for name, command in group.commands.items():
            if hasattr(command, "commands"):
                groups.append((f"{name} ", command))
                continue
            options = (o for each in command.params for o in each.opts if o.startswith("--"))
            missing += [(name, o) for o in options if not re.search(rf"{o}\b", manual)]
            if not re.search(rf"(`|sparelane )({prefix})?{name}\b", manual):
                missing.append(prefix + name)
    assert missing == []
