"""Serve the shipped agents, then play a match and evaluate a MiniGrid agent through gRPC."""

import subprocess
import sys

MATCHFIT = [sys.executable, "-m", "matchfit"]

with subprocess.Popen([*MATCHFIT, "serve", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
    try:
        for line in server.stderr:
            print(line, end="", flush=True)
            if line.startswith("Serving at "):
                break
        else:
            sys.exit(1)
        for verb, agent in (("play", "pddpg-empty-goal"), ("evaluate", "arppo-four-rooms")):
            policy = f"{line.split()[-1]}/{agent}"
            print(f"\n$ matchfit {verb} {policy}", flush=True)
            subprocess.run([*MATCHFIT, verb, policy], check=True)
    finally:
        server.terminate()
