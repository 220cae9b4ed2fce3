"""Compiles the protos: into Python when the package is built, or into an image for buf.

python protos/build.py IMAGE.binpb
"""

import os
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from google.api import annotations_pb2
from google.protobuf import descriptor_pb2, duration_pb2, field_mask_pb2, timestamp_pb2
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from protovalidate._gen.buf.validate import validate_pb

PROTOS = Path(__file__).parent
LIBS = PROTOS.parent / "libs"
SOURCES = sorted(path.relative_to(PROTOS) for path in PROTOS.rglob("*.proto"))


def protoc(*arguments: str) -> None:
    # protovalidate's wheel holds validate.proto only in compiled form, so protoc is given that.
    imports = descriptor_pb2.FileDescriptorSet()
    for module in descriptor_pb2, duration_pb2, field_mask_pb2, timestamp_pb2:
        module.DESCRIPTOR.CopyToProto(imports.file.add())
    imports.file.add().ParseFromString(validate_pb.desc().proto.to_binary())
    with tempfile.NamedTemporaryFile() as compiled:
        Path(compiled.name).write_bytes(imports.SerializeToString())
        paths = [PROTOS, files("grpc_tools") / "_proto", Path(annotations_pb2.__file__).parents[2]]
        command = [sys.executable, "-m", "grpc_tools.protoc", *(f"-I{path}" for path in paths)]
        command += [f"--descriptor_set_in={compiled.name}", *arguments, *map(str, SOURCES)]
        subprocess.run(command, check=True)


def write_image(path: str) -> None:
    protoc("--include_imports", "--include_source_info", f"--descriptor_set_out={path}")


def write_client() -> None:
    """In a process of its own, which imports what has just been generated."""
    with tempfile.NamedTemporaryFile() as image:
        write_image(image.name)
        command = [
            sys.executable,
            PROTOS / "write_client.py",
            image.name,
            LIBS / "sparelane/client",
        ]
        # pip gives a build its own packages by PYTHONPATH.
        path = os.pathsep.join(filter(None, [str(LIBS), os.environ.get("PYTHONPATH")]))
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": path})


class GenerateContracts(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        protoc(f"--python_out={LIBS}", f"--pyi_out={LIBS}", "buf/validate/validate.proto")
        protoc(f"--grpc_python_out={LIBS}")
        for source in SOURCES:
            # import-linter sees only regular packages.
            for package in source.parents[:2]:
                (LIBS / package / "__init__.py").touch()
        write_client()
        # git ignores generated files, and so would the wheel.
        build_data["artifacts"] += ["/libs/buf", *(f"/libs/{s.parents[1]}" for s in SOURCES)]
        build_data["artifacts"] += ["/libs/sparelane/client", "!__pycache__"]


if __name__ == "__main__":
    write_image(sys.argv[1])
