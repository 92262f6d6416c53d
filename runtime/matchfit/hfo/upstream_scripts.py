"""Running programs that were written for upstream HFO: their environment, and a replacement for `bin/HFO`."""

import os
import shlex
import sys
from pathlib import Path

from matchfit.errors import MatchfitError

ALIASES_DIRECTORY = Path(__file__).parent / "aliases"
BIN_DIRECTORY = ALIASES_DIRECTORY / "bin"
INTERPRETER_VARIABLE = "MATCHFIT_PYTHON"
_LAUNCHER_HEADER = "#!/bin/sh\n# Written by matchfit, to replace upstream HFO's launcher.\n"


def make_environment() -> dict[str, str]:
    """Return the environment variables under which `python` is this interpreter and `hfo` is matchfit.hfo.api."""
    return os.environ | {
        INTERPRETER_VARIABLE: sys.executable,
        "PATH": os.pathsep.join([str(BIN_DIRECTORY), *os.get_exec_path()]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ALIASES_DIRECTORY), os.environ.get("PYTHONPATH")])),
    }


def make_launcher_script() -> str:
    """Return a script that runs `hfo-server`. It is valid in both sh and Python, since `python bin/HFO` is common."""
    exec_line = f"'''exec' {shlex.quote(sys.executable)} \"$0\" \"$@\"\n' '''\n"
    return _LAUNCHER_HEADER + exec_line + (BIN_DIRECTORY / "HFO").read_text().partition("\n")[2]


def is_launcher(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(_LAUNCHER_HEADER.encode())


def install_launcher(path: Path) -> None:
    """Write the launcher script to `path`. Only an earlier launcher script is replaced."""
    if os.path.lexists(path) and not is_launcher(path):
        raise MatchfitError(
            f"{path} exists and is not matchfit's launcher; rename it, or leave out --launcher to use it"
        )
    script = make_launcher_script()
    if not path.exists() or path.read_text() != script:  # a concurrent run may be executing it
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(script)
        path.chmod(0o755)
