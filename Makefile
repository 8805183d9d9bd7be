PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
SOURCES := common store capture analyze service studies cli

BENCH_WORK ?= build/benchmarks

.PHONY: setup demo test test-oldest check docs bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo.ready: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[torch]'
	touch $@

.venv/test.ready: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[torch,cluster,test]'
	touch $@ .venv/demo.ready

.venv/docs.ready: .venv/test.ready
	$(INSTALL) '.[docs]'
	touch $@

.venv/bench.ready: .venv/test.ready
	$(INSTALL) '.[bench]'
	touch $@

# The viewer's tests need Chromium: the machine's own, else Debian's where make may install it, else Playwright's.
.venv/browser.ready: .venv/test.ready
	command -v chromium \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq --no-install-recommends chromium; } \
		|| $(BIN)/playwright install chromium
	touch $@

setup: .venv/docs.ready .venv/bench.ready

demo: .venv/demo.ready
	$(BIN)/penult demo

test: .venv/browser.ready
	$(BIN)/pytest --numprocesses 2 --dist loadfile --quiet

# The same, with every dependency at the lowest version that pyproject.toml allows, and the oldest Transformers.
test-oldest: .venv/browser.ready
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python build/oldest
	$(BIN)/uv pip compile --quiet --python build/oldest --resolution lowest-direct --no-deps --extra torch --extra cluster \
		pyproject.toml --output-file build/oldest/bounds.txt
	$(BIN)/uv pip install --quiet --python build/oldest --constraint build/oldest/bounds.txt \
		--editable '.[torch,cluster,test]' transformers==4.57.1
	build/oldest/bin/pytest --numprocesses 2 --dist loadfile --quiet

# mypy has to see the source folders under their installed names.
check: .venv/test.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd service/viewer && npx --yes @biomejs/biome@2.6.12 ci --error-on-warnings
	mkdir -p build/typed/penult
	for folder in $(SOURCES); do ln -sfn ../../../$$folder build/typed/penult/$$folder; done
	cd build/typed && MYPYPATH=. ../../$(BIN)/mypy --config-file ../../pyproject.toml $(SOURCES:%=-p penult.%)

# The manual, the API reference and every command's help, as build/docs/index.html.
docs: .venv/docs.ready
	$(BIN)/python -m docs.site.build build/docs

# Rewrites the figures in docs/benchmarks.md. That page explains CIFAR=, DATA= and ONLY=.
bench: .venv/bench.ready
	$(BIN)/python -m benchmarks.run $(BENCH_WORK) $(if $(CIFAR),--cifar '$(CIFAR)') $(if $(DATA),--data '$(DATA)') \
		--only '$(ONLY)'
