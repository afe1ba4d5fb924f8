# Tests Triton kernels on a runner without a GPU. Copy it to .github/workflows/kernels.yml.
name: kernels
on: [push, pull_request]
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/kathpy
          key: kathpy-${{ github.sha }}
          restore-keys: kathpy-
      - name: Install your dependencies, with kathpy, torch and pytest among them
        run: pip install -r requirements.txt
      - name: Run the tests natively, checking every memory access
        run: KATHPY_CHECK=1 python -m kathpy run --cuda-as-cpu -m pytest
      - name: Run them again as they are lowered for an NVIDIA GPU
        run: KATHPY_TARGET=sm_80 python -m kathpy run --cuda-as-cpu -m pytest
