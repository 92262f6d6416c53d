import subprocess
import sys

import pytest

SCRIPT = """
import torch, matchfit
from matchfit_train.devices import configure_torch
with configure_torch(1):
    matchfit.load("arppo-memory").start()
    print((torch.tensor(1e-30) * 1e-10).item())
"""


@pytest.mark.slow
def test_denormals_stay_flushed_after_the_first_onnx_session_of_a_process():
    assert float(subprocess.check_output([sys.executable, "-c", SCRIPT])) == 0
