# Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := -m pytest -n auto --maxprocesses 4 --dist worksteal
# These pin libraries that the rest needs newer, so each has an environment of its own.
VENDORS := braket iqm mitiq

.PHONY: demo test lint benchmark vendors test-vendors $(VENDORS:%=test-%)

demo: $(VENV)/.base
	$(BIN)/qanom run -o runs/demo

test: $(VENV)/.dev
	$(BIN)/python $(PYTEST)

vendors: $(VENDORS:%=.venv-%/.layer)

test-vendors: $(VENDORS:%=test-%)

$(VENDORS:%=test-%): test-%: .venv-%/.layer
	.venv-$*/bin/python $(PYTEST) --vendor $*

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.base .venv-peers/.base
	$(BIN)/python -m benchmarks.speed --peers .venv-peers/bin/python

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e '.[dev]'
	touch $(VENV)/.base $@

# A layer holds only what differs from .venv, and finds the rest there.
SITE := -c 'import site; print(site.getsitepackages()[0])'
.venv-%/.layer: constraints-%.txt $(VENV)/.dev
	$(BIN)/python -m venv --clear --without-pip $(@D)
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" \
		> "$$($(@D)/bin/python $(SITE))/below.pth"
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps -r $<
	touch $@

.venv-peers/.base: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet -r $<
	touch $@
