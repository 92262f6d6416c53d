import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run in parallel, and idle OpenMP threads busy-wait.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Training sets its own thread count.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def pytest_addoption(parser):
    parser.addoption("--fuzz-seconds", type=float, default=0, help="The duration of each test in test_fuzzing.py.")
