"""Imports go one way, and the shared parts and `--help` stay light."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# A part may import those before it.
WITHOUT_JAX = "errors privacy settings runtime lazy numerics forecast storage tables codes simulation records"
WITHOUT_JAX += " inputs evaluation"
ORDER = f"{WITHOUT_JAX} model training methods runs comparison prediction report api commands".split()
EXCEPTIONS = {"runtime.py", "storage/checkpoint.py", "numerics/quadrature.py"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (name.name.split(".") for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), name.name] for name in node.names)


def test_imports_go_one_way():
    wrong = []
    for path in (ROOT / "medcas_jax").rglob("*.py"):
        relative = path.relative_to(ROOT / "medcas_jax")
        own = relative.parts[0].removesuffix(".py")
        banned = {"notes_baseline", "benchmarks", "torch", "pickle"}
        if own == "__init__":
            continue
        if own in WITHOUT_JAX.split() and str(relative) not in EXCEPTIONS:
            banned |= {"jax", "flax", "optax", "orbax"}
        banned |= {"pandas", "absl", "pathlib"} if own == "model" else set()
        for package, *rest in imports(path):
            is_later = package == "medcas_jax" and rest and ORDER.index(rest[0]) > ORDER.index(own)
            if package in banned or is_later:
                wrong.append(f"{relative} imports {'.'.join([package, *rest])}")
    assert not wrong


def test_the_notes_study_uses_only_the_shared_parts():
    paths = (ROOT / "notes_baseline").rglob("*.py")
    used = {parts[1] for path in paths for parts in imports(path) if parts[0] == "medcas_jax"}
    assert used <= {*WITHOUT_JAX.split(), "report", "commands"}


def test_help_and_a_mistyped_flag_import_nothing_heavy():
    script = """
import importlib, pathlib, sys, tomllib
commands = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]["scripts"]
assert sorted(commands) == sorted(path.name for path in pathlib.Path("bin").glob("[a-z]*"))
for name, target in commands.items():
    main = importlib.import_module(target.removesuffix(":main")).main
    assert (main(["--help"]), main(["--mistyped"])) == (0, 2), name
assert not {"jax", "numpy", "pandas", "sklearn"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
