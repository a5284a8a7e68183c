PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-all lint generated

demo: .venv/ready  ## Train on generated scenes, and leave a verified model and pictures in exported/demo.
	$(BIN)/muntin demo --out exported/demo --overwrite

test: .venv/ready  ## The quick tier.
	$(PYTEST) -m "not slow"

test-all: .venv/ready  ## Both tiers.
	$(PYTEST)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2

generated: .venv/ready  ## Rewrite the files that follow from the stages' signatures.
	$(BIN)/muntin schema > pipeline/muntin/pipeline.schema.json
	$(BIN)/python docs/reference.py > docs/stages.md

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[train,serve,ray,heic,poses,supervision,dev]"
	touch $@
