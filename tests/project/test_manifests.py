"""The container files, checked without an engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from helpers import ROOT

DOCKER = ROOT / "docker"


@pytest.mark.parametrize("check", ["hadolint docker/Dockerfile", "kubernetes-validate --strict docker/kubernetes.yaml"])
def test_a_validator_accepts_it(check):
    tool, *arguments = check.split()
    subprocess.run([Path(sys.executable).with_name(tool), *arguments], cwd=ROOT, check=True)


def test_the_grace_period_covers_draining():
    pod = next(yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text()))["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    drain = container["args"][container["args"].index("--drain-seconds") + 1]
    assert pod["terminationGracePeriodSeconds"] > int(drain) + int(
        container["lifecycle"]["preStop"]["exec"]["command"][1]
    )


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_validates_and_publishes_on_loopback_only():
    command = ["docker-compose", "-f", DOCKER / "compose.yaml", "--profile", "gpu", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, env=os.environ | {"MATCHFIT_TOKEN": "t"}))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


@pytest.mark.parametrize("image", ["cpu", "cuda", "train"])
def test_a_lock_has_one_onnx_runtime_and_the_tested_versions(image):
    def read_pins(path):
        return {name.lower().replace("_", "-"): pin for name, pin in re.findall(r"(\S+)==(\S+)", path.read_text())}

    locked, tested = read_pins(DOCKER / f"{image}.lock"), read_pins(ROOT / "constraints.txt")
    assert [name for name in locked if "onnxruntime" in name] == [
        "onnxruntime-gpu" if image == "cuda" else "onnxruntime"
    ]
    assert {name: tested.get(name, pin) for name, pin in locked.items()} == locked, "run make locks"
