"""Imports point down the layers, and the command line starts without heavy libraries."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import c2conv

ROOT = Path(c2conv.__file__).parent
# Packages of one layer do not know each other.
LAYERS = [
    {"cli"},
    {"serving", "compat"},
    {"backend"},
    {"converters", "runtime"},
    {"ops"},
    {"formats"},
    {"models"},
    {"netdef"},
    {"limits", "progress"},
    {"errors"},
]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for parts in (name.split(".") for name in names):
            if parts[0] == "c2conv" and parts[1:] != ["__version__"]:
                yield parts[1] if parts[1:] and parts[1] in DEPTH else "the public API"


def test_imports_point_down():
    upward = set()
    for path in set(ROOT.rglob("*.py")) - set(ROOT.glob("__*__.py")):
        package = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for other in set(imported_packages(path)) - {package}:
            if DEPTH.get(other, DEPTH["backend"]) <= DEPTH[package]:
                upward.add(f"{path.relative_to(ROOT)} imports {other}")
    assert sorted(upward) == []


def test_help_loads_no_heavy_library():
    script = """if True:
        import sys, click
        from c2conv.cli import COMMANDS, main
        for name in COMMANDS:
            main.get_command(None, name).get_help(click.Context(main))
        print(sorted({"numpy", "onnx", "google.protobuf", "rich"} & sys.modules.keys()))
    """
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT.parent, text=True)
    assert output.strip() == "[]"


@pytest.mark.parametrize("name", c2conv.__all__)
def test_each_public_name_resolves(name):
    assert callable(getattr(c2conv, name))
