"""The package works with no checkout beside it. These tests need a Python package registry."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from command_line import bill_file, run

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv", path=f"{os.environ['PATH']}{os.pathsep}{ROOT / '.tools/bin'}")

pytestmark = pytest.mark.skipif(not UV, reason="uv is not installed")


async def succeed(*command, cwd):
    ended = await run(*command, cwd=cwd)
    assert ended.status == 0, ended.stderr
    return ended


async def wheel(folder):
    # uv builds the wheel from the sdist, so a file that either lacks is missed.
    await succeed(UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


async def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
async def test_the_installed_demo_pays_out(source, tmp_path):
    venv = tmp_path / "venv"
    await succeed(UV, "venv", "--python", sys.executable, venv, cwd=tmp_path)
    await succeed(UV, "pip", "install", "--python", venv, await source(tmp_path), cwd=tmp_path)
    file = bill_file(tmp_path, "A-1,Customer 1,100.00,2027-03-05", "A-2,Customer 2,50,5/3/2027")

    ended = await succeed(venv / "bin/sparelane", "demo", "--bills", file, "--json", cwd=tmp_path)

    # The sandbox takes 1.5% and 20c of each.
    expected = {"collected": 2, "collected_cents": 15_000, "paid_out_cents": 14_735}
    assert ended.json.items() >= (expected | {"violations": 0}).items()
    # The demo opens no page.
    assert list(venv.glob("lib/*/site-packages/sparelane_gateway/templates/bill.html"))
