PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test runtimes test-gpu lint docs schema

demo: $(VENV)/.base
	$(BIN)/c2conv demo

test: $(VENV)/.dev
	$(BIN)/pytest -n auto

# OpenVINO's dependencies include a package that sends usage reports, and these need only NumPy.
runtimes: $(VENV)/.dev
	$(BIN)/pip install --quiet --no-deps openvino==2026.5.1 opencv-python-headless==5.1.0.95 tract==0.23.9 \
		tensorrt-rtx-cu13-libs==1.7.1.116 tensorrt-rtx-cu13-bindings==1.7.1.116

test-gpu: $(VENV)/.dev $(VENV)/.cuda
	$(BIN)/c2conv doctor
	$(BIN)/pytest -m gpu

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.base
	$(BIN)/c2conv ops --markdown > docs/operators.md

schema: $(VENV)/.dev
	cd c2conv/netdef && $(abspath $(BIN))/python -m grpc_tools.protoc -I. \
		--descriptor_set_out=caffe2.desc --pyi_out=. caffe2.proto && mv caffe2_pb2.pyi schema.pyi
	cd c2conv/serving && $(abspath $(BIN))/python -m grpc_tools.protoc -I. \
		--descriptor_set_out=inference.desc inference.proto

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Each stamp stands for the package with the extra of its name.
$(VENV)/.base $(VENV)/.dev $(VENV)/.cuda: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.$(if $(filter base,$*),,[$*])'
	touch $@
