"""The distribution: its wheel, its generated stubs, its requirements and its documented examples."""

import importlib
import os
import re
import subprocess
import sys
import tomllib
import zipfile

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from packaging.requirements import Requirement

from helpers import ROOT, get_cli_error, run_cli_json, start_policy_server
from matchfit import MatchfitError
from matchfit.policy.loader import shipped_agents

TRAINING = ("torch", "tensorboard", "matplotlib", "scipy", "ray", "pettingzoo")


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True, **options).stdout


def test_the_wheel_evaluates_serves_and_plays_without_the_extras(tmp_path):
    run_python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    (site / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({TRAINING}))")
    options = {"env": {"PYTHONPATH": str(site)}, "cwd": tmp_path}
    assert {path.stem for path in site.glob("matchfit/agents/*.onnx")} == set(shipped_agents())
    assert run_cli_json("inspect", "arppo-memory", **options)["path"].startswith(str(site.resolve()))
    with start_policy_server(**options) as server:
        assert run_cli_json("play", f"{server.url}/pddpg-empty-goal", "--episodes", 3, **options)["success_rate"] > 0
        replay = "--episodes", 3, "--replay", "a.html"
        assert run_cli_json("evaluate", f"{server.url}/arppo-memory", *replay, **options)["success_rate"] > 0
    assert "[train] extra" in get_cli_error("train", "hppo", "--env", "matchfit/HFO-v0", "--out", "run", **options)


def test_help_imports_nothing_heavy():
    loaded = run_python("-c", "import sys, matchfit.cli; print(*sys.modules)").split()
    assert not {"numpy", "numba", "grpc", "onnxruntime", "gymnasium", "torch"} & set(loaded)


def test_onnx_runtime_keeps_no_telemetry(tmp_path):
    env = {"PATH": os.defpath, "HOME": str(tmp_path)}
    run_python("-c", "import matchfit; matchfit.load('hppo-keeper')", env=env)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["inference", "policy"])
def test_the_stubs_are_current(tmp_path, name):
    def clear_json_names(messages):
        for message in messages:
            clear_json_names(message.nested_type)
            for field in message.field:
                field.ClearField("json_name")

    compiled = tmp_path / "descriptors"
    run_python("-m", "grpc_tools.protoc", f"-I{ROOT}/proto", f"-o{compiled}", f"matchfit/rpc/{name}.proto")
    (described,) = FileDescriptorSet.FromString(compiled.read_bytes()).file
    clear_json_names(described.message_type)
    stub = importlib.import_module(f"matchfit.rpc.{name}_pb2")
    assert stub.DESCRIPTOR.serialized_pb == described.SerializeToString(), "run make stubs"


@pytest.mark.parametrize(("package", "stub"), [("grpcio", "policy_pb2_grpc.py"), ("protobuf", "policy_pb2.py")])
def test_lower_bounds_match_the_generator(package, stub):
    version = re.search(
        r"(?:GENERATED_VERSION = '|Python Version: )([\d.]+)", (ROOT / "runtime/matchfit/rpc" / stub).read_text()
    )[1]
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert any(requirement.startswith(f"{package}>={version},") for requirement in requirements)


def get_requirements(sys_platform, platform_machine):
    """Return the requirements, by name, of an installation with the [cuda] extra on this platform."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    environment = {"sys_platform": sys_platform, "platform_machine": platform_machine}
    requirements = map(Requirement, project["dependencies"] + project["optional-dependencies"]["cuda"])
    return {item.name: item for item in requirements if not item.marker or item.marker.evaluate(environment)}


@pytest.mark.parametrize(
    ("sys_platform", "platform_machine", "expected"),
    [
        ("linux", "x86_64", {"onnxruntime-gpu", "uvloop"}),
        ("linux", "aarch64", {"onnxruntime", "uvloop"}),
        ("darwin", "arm64", {"onnxruntime", "uvloop"}),
        ("win32", "AMD64", {"onnxruntime"}),
    ],
)
def test_each_platform_gets_one_onnx_runtime_and_only_wheels_that_exist(sys_platform, platform_machine, expected):
    names = get_requirements(sys_platform, platform_machine).keys()
    assert names & {"onnxruntime", "onnxruntime-gpu", "uvloop"} == expected


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("cloudpickle", "2.0.0"),  # cannot pickle a lambda on Python 3.11
        ("click", "8.3.2"),  # has no click.ParameterSource
        ("filelock", "3.13.0"),  # has no `blocking` parameter
    ],
)
def test_a_version_that_is_known_to_fail_is_excluded(name, version):
    assert version not in get_requirements("linux", "x86_64")[name].specifier


def test_serving_on_windows_is_refused_with_an_alternative(monkeypatch):
    from matchfit.cli import serve

    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(MatchfitError, match="use WSL"):
        serve.command(["missing.onnx"], standalone_mode=False)


def test_the_python_examples_in_the_docs_run(tmp_path):
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    examples = [code for page in pages for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]
    assert len(examples) >= 4
    with start_policy_server() as server:
        for code in examples:
            run_python("-c", code.replace("127.0.0.1:50051", server.address), cwd=tmp_path, env=os.environ)


def test_the_docs_link_only_to_what_exists():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], (
                    page,
                    anchor,
                )
