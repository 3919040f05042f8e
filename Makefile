PYTHON ?= python3
BIN := .venv/bin
VENV_STAMP := .venv/ready

.PHONY: demo test test-unit lint soak

$(VENV_STAMP): pyproject.toml requirements.txt requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e ".[plot]"
	touch $@

demo: $(VENV_STAMP)
	$(BIN)/stowage serve --demo

lint: $(VENV_STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -n 3 --dist loadfile

.PHONY: test-page
# Requires Chromium or Chrome on the PATH.
test-page: $(VENV_STAMP)
	$(BIN)/pytest tests/page

test-unit: $(VENV_STAMP)
	$(BIN)/pytest -n 2 tests/unit

soak: $(VENV_STAMP)
	$(BIN)/pytest --capture=no tests/soak

.PHONY: bench bench-large

bench: $(VENV_STAMP)
	$(BIN)/python -m benchmarks.throughput
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.unschedulable_pods
	$(BIN)/python -m benchmarks.microbenchmarks
	$(BIN)/python -m benchmarks.locality
	$(BIN)/python -m benchmarks.gpu

bench-large: $(VENV_STAMP)
	$(BIN)/python -m benchmarks.throughput --nodes 5000 --pods 300 --rounds 3 --kinds bare owned spread \
		--baselines noop-all-nodes noop-single-node default-scheduler
	$(BIN)/python -m benchmarks.scale --nodes 5000

.PHONY: manifests image kind kind-down e2e

# Set STOWAGE_IMAGE=NAME:TAG to use a local image that is already built.
IMAGE := $(or $(STOWAGE_IMAGE),stowage:dev)
KIND_CLUSTER ?= stowage
KIND_NODE_IMAGE ?= kindest/node:v1.34.3
TOOLS := .tools/env/bin

manifests: $(VENV_STAMP)
	$(BIN)/python -m deploy.generate

image:
	$(if $(STOWAGE_IMAGE),,docker build --tag $(IMAGE) .)

kind: $(VENV_STAMP) image
	$(BIN)/python -m tests.support.programs
	$(TOOLS)/kind create cluster --name $(KIND_CLUSTER) --image $(KIND_NODE_IMAGE) --config kind-config.yaml
	$(TOOLS)/kind load docker-image --name $(KIND_CLUSTER) $(IMAGE)
	$(TOOLS)/helm install stowage charts/stowage --kube-context kind-$(KIND_CLUSTER) \
		--namespace stowage --create-namespace --values deploy/kind-values.yaml --wait --timeout 5m \
		--set-string image.repository=$(firstword $(subst :, ,$(IMAGE))),image.tag=$(lastword $(subst :, ,$(IMAGE)))

kind-down:
	$(TOOLS)/kind delete cluster --name $(KIND_CLUSTER)

e2e: $(VENV_STAMP) image
	STOWAGE_IMAGE=$(IMAGE) KIND_NODE_IMAGE=$(KIND_NODE_IMAGE) $(BIN)/pytest --verbose --capture=no tests/e2e
