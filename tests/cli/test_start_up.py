"""Imports are most of a quick command's time, so those that it does not need must stay out."""

import subprocess
import sys

import pytest
from proteins import UBIQUITIN

import eigenfold_plugin as ef

SLOW = {"MDAnalysis", "matplotlib", "numba", "scipy.linalg", "scipy.sparse", "torch"}


@pytest.mark.parametrize(
    "words", ["modes run", "modes run/best.pdb -m gnm", "score run -r run/best.pdb --no-elbo"]
)
def test_quick_commands_import_nothing_slow(tmp_path, words):
    ef.generate(UBIQUITIN, 2, seed=0).write(tmp_path / "run")
    code = "import sys, eigenfold_plugin.cli as c; c.main(sys.argv[1:]); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code, *words.split()], cwd=tmp_path)
    header, *_, modules = printed.decode().splitlines()
    assert header.startswith(("Mode", "Structure"))
    assert SLOW.isdisjoint(modules.split())


def test_a_command_that_loads_torchs_compiler_ends_quietly(tmp_path):
    """An optimiser loads it, and with it Triton, which reports what was not collected at exit."""
    script = (
        "import atexit, gc, sys, types, torch._dynamo\n"
        "from eigenfold_plugin.cli import main\n"
        "sys.modules.setdefault('triton', types.ModuleType('triton'))\n"
        "before = gc.get_freeze_count()\n"
        "atexit.register(lambda: print('frozen', gc.get_freeze_count() - before > 0))\n"
        "main()"
    )
    command = [sys.executable, "-c", script, "modes", str(UBIQUITIN)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stderr, done.stdout.splitlines()[-1]) == ("", "frozen False")
