BIN := .venv/bin
PYTHON := $(BIN)/python
INSTALL := $(PYTHON) -m pip install --quiet --constraint constraints.txt
IMAGES ?= cpu cuda train $(if $(HFO_ROOT),upstream)
# Stubs need libraries as new as their generator, so an old one keeps the lower bounds low.
PROTOC := $(BIN)/uv tool run --quiet --python 3.11 --from grpcio-tools==1.66.2 python -m grpc_tools.protoc
LOCK := $(BIN)/uv pip compile --quiet --no-header --no-annotate --python-version 3.11 --python-platform x86_64-manylinux_2_36
# The tests start hundreds of processes, and each would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-long test-gpu lint images test-images stubs locks docs

demo: .venv/.runtime
	$(PYTHON) docs/examples/demo.py

test: lint
	$(PYTHON) -m pytest --numprocesses 2 --dist worksteal

test-quick: .venv/.dev
	$(PYTHON) -m pytest -m "not slow and not long and not images" --numprocesses 2

test-long: .venv/.dev
	$(PYTHON) -m pytest -m long --numprocesses 2

test-gpu: .venv/.dev
	$(PYTHON) -m pytest -m gpu
	$(PYTHON) -m benchmarks gpu_simulators gpu_training gpu_serving

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(PYTHON) docs/write_reference.py

images:
	docker/images $(IMAGES)

test-images: .venv/.dev images
	IMAGES="$(IMAGES)" $(PYTHON) -m pytest -m images

stubs: .venv/.dev
	$(PROTOC) -Iproto --python_out=runtime --pyi_out=runtime proto/matchfit/rpc/*.proto
	$(PROTOC) -Iproto --grpc_python_out=runtime proto/matchfit/rpc/policy.proto

# The cpu and train images take the small build of ONNX Runtime, in the version of the GPU one.
SMALL := sed 's/^onnxruntime-gpu/onnxruntime/'
locks: .venv/.dev
	$(LOCK) pyproject.toml --constraint constraints.txt | $(SMALL) > docker/cpu.lock
	$(LOCK) pyproject.toml --constraint constraints.txt --extra cuda > docker/cuda.lock
	$(LOCK) pyproject.toml --constraint constraints.txt --extra train | $(SMALL) > docker/train.lock

# One of the clients in the interoperability tests, which skip it if it is missing.
.venv/node_modules: | .venv/.dev
	npm install --silent --no-audit --no-fund --no-save --prefix .venv @grpc/grpc-js@1

.venv/.runtime: pyproject.toml constraints.txt
	python3 -m venv .venv
	$(INSTALL) --editable .
	touch $@

# pip installs torch, so that your settings for pip choose its build. uv is quicker for the rest.
.venv/.dev: pyproject.toml constraints.txt
	python3 -m venv .venv
	$(INSTALL) --no-deps --no-compile torch uv
	$(BIN)/uv pip install --quiet --python $(PYTHON) --constraint constraints.txt --editable '.[train,pettingzoo,ray,dev]'
	touch $@
