"""Running images, with Docker if its daemon answers and otherwise with Podman."""

import shutil
import subprocess
import uuid
from contextlib import contextmanager

DOCKER = bool(shutil.which("docker")) and not subprocess.run(["docker", "info"], capture_output=True).returncode
ENGINE = ["docker"] if DOCKER else ["podman", "--runtime", "runc"] if shutil.which("podman") else []
RUN = [*ENGINE, "run", "--rm", "--pull=never", "--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096"]
READ_ONLY = ["--read-only", "--cap-drop=all", *["--read-only-tmpfs=false"] * (not DOCKER)]  # Docker mounts no /tmp
LOCKED_DOWN = [*READ_ONLY, "--network=none"]
CPU = "matchfit:cpu"
_MERGED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


def get_output(*command):
    result = subprocess.run(list(map(str, command)), **_MERGED)
    assert result.returncode == 0, result.stdout
    return result.stdout


@contextmanager
def run_container(*arguments, ready_text):
    """Run a container until the block ends. It must print `ready_text`, and exit cleanly within 5 s of SIGTERM."""
    name = f"matchfit-test-{uuid.uuid4().hex}"
    get_output(*(word for word in RUN if word != "--rm"), "--detach", "--name", name, *READ_ONLY, *arguments)
    try:
        with subprocess.Popen([*ENGINE, "logs", "--follow", name], **_MERGED) as logs:
            is_ready = any(ready_text in line for line in logs.stdout)
            logs.kill()
        assert is_ready, get_output(*ENGINE, "logs", name)
        yield name
        get_output(*ENGINE, "stop", "-t", 5, name)
        assert get_output(*ENGINE, "wait", name).strip() == "0"
    finally:
        get_output(*ENGINE, "rm", "--force", name)
