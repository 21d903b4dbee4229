# Every target does its own set-up, in .venv. It needs Python 3.11 to 3.14, and neither root nor Docker.
PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo shop assistant quick test test-lowest lint bench chaos real-model

demo: .venv/.product
	wavegraph demo

shop: .venv/.shop
	python examples/shop/up.py

assistant: .venv/.assistant
	python examples/assistant/up.py

# The tests that need no server. tests/support/quick.py gives the rule.
quick: .venv/.dev
	pytest --quick --numprocesses 3 --dist worksteal --quiet -rfE $(ARGS)

# The tests start hundreds of processes, which would each compile the source where Python may not cache it.
# Three workers keep two cores busy, since many tests wait for a lease or a server.
test: .venv/.dev
	python -m compileall -q orchestrator workers benchmarks chaos examples tests -x /.venv/
	pytest --numprocesses 3 --dist loadfile $(ARGS)

test-lowest: $(LOWEST)/.installed
	PATH="$(CURDIR)/$(LOWEST)/bin:$$PATH" wavegraph demo
	PATH="$(CURDIR)/$(LOWEST)/bin:$$PATH" pytest @tests/short.txt $(ARGS)

lint: .venv/.dev
	ruff check .
	ruff format --check .
	mypy
	lint-imports

bench: .venv/.dev benchmarks/.venv/.peers benchmarks/.venv/.restate
	python -m benchmarks.compare $(ARGS)

chaos: .venv/.dev
	python -m chaos $(ARGS)

real-model: .venv/.dev
	python -m examples.article_on_llama $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt

.venv/.product: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/.shop: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[django,postgres,testing,web]'
	@touch $@

.venv/.assistant: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[agents,web]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	@touch $@

# The lowest version of each dependency that pyproject.toml allows. The extra `agents` is left out, because it needs a
# later pydantic. python-dateutil keeps its pin, because a later one would force a later boto3.
# The test client of the lowest Starlette needs httpx.
$(LOWEST)/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python --resolution lowest-direct \
		--editable '.[otel,postgres,s3,web]' httpx==0.28.1 \
		$$(grep -E '^(django|gevent|httpx2|hypothesis|pytest|pytest-timeout|python-dateutil)==' constraints.txt)
	@touch $@

# The peers have an environment of their own, so that their pins and ours never meet.
benchmarks/.venv/.peers: benchmarks/requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python --requirement $<
	@touch $@

# Its makers publish the server on npm. The scripts that come with the package only report the install to them.
benchmarks/.venv/.restate: benchmarks/.venv/.peers
	npm install --silent --ignore-scripts --no-audit --no-fund --no-package-lock --prefix $(@D) @restatedev/restate-server@1.8.1
	@touch $@
