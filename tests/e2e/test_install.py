"""The package works with no checkout beside it. These tests need a Python package registry."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from command_line import bill_file, run

from sparelane_cli.stack.names import SERVICES

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv", path=f"{os.environ['PATH']}{os.pathsep}{ROOT / '.tools/bin'}")

pytestmark = pytest.mark.skipif(not UV, reason="uv is not installed")


async def succeed(*command, **options):
    ended = await run(*command, **options)
    assert ended.status == 0, ended.stderr
    return ended


async def install(venv, *what, cwd):
    await succeed(UV, "pip", "install", "--python", venv, *what, cwd=cwd)


async def as_the_dockerfile_does(venv, folder):
    """Its own commands, on what .dockerignore lets in, but with no container."""
    (app := folder / "app").mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, app / name)
    stages = re.split(r"^FROM \S+ AS (\w+)", (ROOT / "Dockerfile").read_text(), flags=re.M)
    for name in "libraries", "build":
        (options,) = re.findall(r"^RUN uv pip install (.+)", stages[stages.index(name) + 1], re.M)
        await install(venv, *options.split(), cwd=app)
    shutil.rmtree(app)


async def from_a_wheel(venv, folder):
    # uv builds the wheel from the sdist, so a file that either lacks is missed.
    await succeed(UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
    await install(venv, *folder.glob("*.whl"), cwd=folder)


async def from_git(venv, folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    await install(venv, f"git+{ROOT.as_uri()}", cwd=folder)


async def installed(how, folder):
    await succeed(UV, "venv", "--python", sys.executable, venv := folder / "venv", cwd=folder)
    await how(venv, folder)
    # The demo opens no page, so it would not miss a template.
    (site,) = venv.glob("lib/*/site-packages")
    assert list(site.glob("sparelane_gateway/**/*.html"))
    assert list(site.glob("sparelane_gateway/**/*.css"))
    # It also leaves bytecode, which the demo's eight processes would each have to make.
    mains = (f"sparelane_{name}.main" for name in SERVICES)
    imports = ", ".join(("sparelane.runtime.serve", "sparelane.client.models", *mains))
    await succeed(venv / "bin/python", "-c", f"import {imports}", cwd=folder)
    return venv / "bin/sparelane"


@pytest.mark.slow
@pytest.mark.parametrize("how", [as_the_dockerfile_does, from_a_wheel, from_git])
async def test_the_installed_demo_pays_out(how, tmp_path):
    sparelane = await installed(how, tmp_path)
    file = bill_file(tmp_path, "A-1,Customer 1,100.00,2027-03-05", "A-2,Customer 2,50,5/3/2027")

    ended = await succeed(sparelane, "demo", "--bills", file, "--json", cwd=tmp_path)

    # The sandbox takes 1.5% and 20c of each.
    expected = {"collected": 2, "collected_cents": 15_000, "paid_out_cents": 14_735}
    assert ended.json.items() >= (expected | {"violations": 0}).items()


@pytest.mark.slow
async def test_a_wheel_from_the_sdist_holds_every_service(tmp_path):
    sparelane = await installed(from_a_wheel, tmp_path)
    assert "serve" in (await succeed(sparelane, "--help", cwd=tmp_path)).stdout
