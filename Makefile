PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
SOURCES := store capture analyze service studies cli

.PHONY: setup demo test check

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo.ready: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[torch]'
	touch $@

# timm and Transformers import torchvision. Its CUDA wheel cannot load its detection operators beside a
# CPU-only torch, and then fails while registering their shapes. Nothing here uses those operators.
.venv/test.ready: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[torch,cluster,test]'
	$(BIN)/python -c 'import torchvision' 2>/dev/null || : > "$$(echo .venv/lib/*/site-packages/torchvision/_meta_registrations.py)"
	touch $@ .venv/demo.ready

.venv/bench.ready: .venv/test.ready
	$(INSTALL) '.[bench]'
	touch $@

setup: .venv/bench.ready

demo: .venv/demo.ready
	$(BIN)/penult demo

test: .venv/test.ready
	$(BIN)/pytest --numprocesses 2 --dist loadfile --quiet

# mypy has to see the source folders under their installed names.
check: .venv/test.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typed/penult
	for folder in $(SOURCES); do ln -sfn ../../../$$folder build/typed/penult/$$folder; done
	cd build/typed && MYPYPATH=. ../../$(BIN)/mypy --config-file ../../pyproject.toml $(SOURCES:%=-p penult.%)
