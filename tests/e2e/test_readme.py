import asyncio
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not all(map(shutil.which, ["curl", "jq"])), reason="needs curl and jq")
async def test_the_first_bill_goes_as_the_comments_say(world, tmp_path):
    (script,) = re.findall(r"```bash\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    await world.advance("2027-03-01T00:00+11:00")
    (tmp_path / ".sparelane").symlink_to(world.stack.data)
    shell = await asyncio.create_subprocess_exec(
        "bash", "-eo", "pipefail", "-c", script, cwd=tmp_path, stdout=asyncio.subprocess.PIPE
    )
    printed = (await shell.communicate())[0].decode().split()
    promised = " ".join(re.findall(r"  # (.*)", script)).split()
    assert shell.returncode == 0
    assert printed[-4:] == promised


def test_every_link_in_the_manual_leads_somewhere():
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert heading in anchors, f"{page.name} links to {file}#{heading}"
