"""Runs a `matchfit` command in a fork of a process that has imported the large libraries, which saves seconds each."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

# matchfit's own modules are not preloaded, so each command still has to import what it uses.
PRELOADED_MODULES = ["torch", "torch.onnx", "numba.np.arraymath", "gymnasium", "minigrid", "onnx", "onnxruntime"]
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(PRELOADED_MODULES)


def run_forked(command, cwd=None):
    """Do what `subprocess.run(command, capture_output=True, text=True, cwd=cwd)` does for `python -m matchfit ...`."""
    with tempfile.TemporaryDirectory() as directory:
        output_paths = Path(directory, "stdout"), Path(directory, "stderr")
        process = CONTEXT.Process(
            target=run_main, args=(command[3:], cwd or Path.cwd(), dict(os.environ), output_paths)
        )
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(command, process.exitcode, *map(Path.read_text, output_paths))


def run_main(arguments, cwd, environ, output_paths):
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environ)
    sys.path[:] = [str(Path.cwd()), *(entry for entry in sys.path if entry != str(Path(__file__).parent))]
    sys.argv[1:] = arguments
    runpy.run_module("matchfit", run_name="__main__", alter_sys=True)
