name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  full:
    name: Every test and check
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install LibreOffice, which recalculates the workbooks
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends libreoffice-calc
      - run: pip install -e ".[dev]"
      - run: pytest -m "slow or not slow"
        env:
          REQUIRED_PROGRAMS: chromium firefox-esr soffice # the runner comes with the browsers
      - run: ruff check . && ruff format --check .
      - run: mypy
      - run: lint-imports

  javascript:
    name: Format, lint and types of the pages' JavaScript
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: npm ci
      - run: npm run check

  portable:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pip install ".[gguf,parquet]" hypothesis openpyxl pytest pytest-xdist
      - run: pytest --portable

  dependencies:
    name: The lowest versions, and wheels for every system
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install uv
      - run: python scripts/platforms.py floors wheels
