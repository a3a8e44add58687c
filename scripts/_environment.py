"""Sets up `.venv` in the checkout. Standard library only, since nothing is installed yet."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
CONSTRAINTS = ROOT / "scripts" / "constraints.txt"

_OLDEST = (3, 11)


def program(name: str) -> str:
    return str(VENV / "Scripts" / f"{name}.exe" if os.name == "nt" else VENV / "bin" / name)


def run(*command: str, cwd: Path | None = None) -> None:
    """Run `command`, and exit with its status if it fails."""
    try:
        status = subprocess.call(command, cwd=cwd)
    except KeyboardInterrupt:
        status = 130
    if status:
        sys.exit(status)


def set_up(*extras: str) -> None:
    """Install Fairshot with `extras`, unless that was done since the requirements last changed."""
    if (VENV / "pyvenv.cfg").exists() and not _interpreter_runs():
        _create_venv("--clear")
    elif not os.access(program("pip"), os.X_OK):
        _create_venv()
    requirements = (ROOT / "pyproject.toml").read_bytes() + CONSTRAINTS.read_bytes()
    wanted = hashlib.sha256(requirements + os.fsencode(ROOT)).hexdigest()
    stamp = VENV / "-".join(["installed", *extras])
    if stamp.exists() and stamp.read_text(encoding="ascii") == wanted:
        return
    print(f"Installing Fairshot into {VENV}. This takes a few minutes, once.", file=sys.stderr)
    project = f".[{','.join(extras)}]" if extras else "."
    python = program("python")
    pip = [python, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"]
    # Standard output is kept for the results.
    if subprocess.call([*pip, "-c", str(CONSTRAINTS), "-e", project], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed: see pip's message above, then run this again.")
    # pip would compile on one core. Like pip, pass over files that are meant for other Pythons.
    subprocess.call([python, "-W", "ignore", "-m", "compileall", "-qq", "-j0", str(VENV / "lib")])
    stamp.write_text(wanted, encoding="ascii")


def _interpreter_runs() -> bool:
    """An upgrade of the system's Python leaves the environment pointing at nothing."""
    try:
        return subprocess.call([program("python"), "-S", "-c", ""], stderr=subprocess.DEVNULL) == 0
    except OSError:
        return False


def _create_venv(*flags: str) -> None:
    newer = (shutil.which(f"python3.{minor}") for minor in range(_OLDEST[1], 20))
    python = sys.executable if sys.version_info >= _OLDEST else next(filter(None, newer), None)
    if python is None:
        sys.exit("Fairshot needs Python 3.11 or later. Install it, then run this again.")
    if subprocess.call([python, "-m", "venv", *flags, str(VENV)]):
        sys.exit(f"Cannot create {VENV}. On Debian and Ubuntu, install python3-venv first.")
