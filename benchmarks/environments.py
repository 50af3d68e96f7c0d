"""Virtual environments for the outside software that benchmarks run, kept in the user's cache folder."""

import os
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Sequence
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agent-reach" / "environments"


def python_with(name: str, packages: Sequence[str]) -> Path:
    """The interpreter of the named environment, built anew unless it holds exactly these packages.

    `packages` goes to `pip install` as it is, so it may hold options such as `--no-deps`.
    """
    folder = CACHE / name
    python = folder / "bin" / "python"
    stamp = folder / "installed.txt"
    wanted = "\n".join([sys.version, *packages])
    if python.exists() and stamp.exists() and stamp.read_text() == wanted:
        return python
    print(f"Installing {' '.join(packages)} into {folder}", file=sys.stderr)
    venv.create(folder, clear=True, symlinks=True, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], stdout=sys.stderr, check=True)
    stamp.write_text(wanted)  # Last, so that an interrupted install is never reused.
    return python


def import_from(name: str, packages: Sequence[str]) -> None:
    """Let this process import the packages of the named environment, after its own."""
    folder = str(python_with(name, packages).parent.parent)
    sys.path.append(sysconfig.get_path("purelib", "venv", {"base": folder}))
