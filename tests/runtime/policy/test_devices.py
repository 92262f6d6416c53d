"""Diagnosis of CUDA installations, against a mock of the driver and the libraries."""

import ctypes
import logging
from types import SimpleNamespace

import onnxruntime
import pytest

import matchfit
from matchfit.errors import MatchfitError
from matchfit.policy import devices, local


@pytest.fixture
def machine(monkeypatch):
    """Return a function that mocks the CUDA versions of ONNX Runtime's build, the libraries and the driver."""

    def install_versions(build, libraries, driver, session_provider="CUDAExecutionProvider"):
        def write_version(reference):
            ctypes.cast(reference, ctypes.POINTER(ctypes.c_int))[0] = driver

        def load_library(name):
            if name == "libcuda.so.1":
                return SimpleNamespace(cuInit=lambda flags: 0, cuDriverGetVersion=write_version)
            if not name.endswith((f".so.{libraries}", "curand.so.10", "cudnn.so.9")):
                raise OSError(f"{name}: no such file")

        class Session(onnxruntime.InferenceSession):
            def __init__(self, model, options, providers, **kwargs):
                super().__init__(model, options, [devices.CPU], **kwargs)
                self.reported = [session_provider] if len(providers) > 1 else [devices.CPU]

            def get_providers(self):
                return self.reported

        monkeypatch.setattr(ctypes, "CDLL", load_library)
        monkeypatch.setattr(onnxruntime, "cuda_version", build, raising=False)
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [devices.CUDA, devices.CPU])
        monkeypatch.setattr(onnxruntime, "InferenceSession", Session)

    devices.find_cuda_problem.cache_clear()
    yield install_versions
    devices.find_cuda_problem.cache_clear()


@pytest.mark.parametrize(
    ("versions", "message"),
    [
        (("13.0", 13, 12_040), "built for CUDA 13, and the NVIDIA driver goes up to CUDA 12.4"),
        (("12.8", 13, 13_000), "built for CUDA 12, and libcudart.so.12 cannot load .* are CUDA 13's"),
        (("13.0", 12, 13_000), "built for CUDA 13, and libcudart.so.13 cannot load .* are CUDA 12's"),
        (("13.0", 13, 13_000, devices.CPU), "fell back to the CPU, though the driver and the libraries of CUDA 13"),
    ],
)
def test_a_mismatch_is_named_and_auto_says_what_it_chose(machine, caplog, versions, message):
    machine(*versions)
    with pytest.raises(MatchfitError, match=message) as caught:
        matchfit.load("hppo-keeper", device="cuda")
    assert "doctor" not in str(caught.value)
    with caplog.at_level(logging.INFO, "matchfit"):
        assert matchfit.load("hppo-keeper", device="auto").device == "cpu"
    assert caplog.messages == [str(caught.value).replace("cannot run on CUDA:", "Running on the CPU, because")]


@pytest.mark.parametrize(("gpu_seconds", "expected"), [(1e-9, "cuda"), (1, "cpu")])
def test_auto_chooses_the_faster_device_with_a_build_for_cuda_12(machine, monkeypatch, caplog, gpu_seconds, expected):
    machine("12.8", 12, 12_080)
    durations = iter([1e-3, 1e-3, gpu_seconds, gpu_seconds])
    monkeypatch.setattr(local, "measure_seconds", lambda function, clock: next(durations))
    with caplog.at_level(logging.INFO, "matchfit"):
        assert matchfit.load("hppo-keeper", device="auto").device == expected
    assert caplog.messages[0].startswith(f"Running hppo-keeper on the {'GPU' if expected == 'cuda' else 'CPU'} (batch")
