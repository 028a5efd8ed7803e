# The outside oracles, pinned. `make oracles` installs them.
channels:
  - conda-forge
dependencies:
  - llama.cpp=9222=cpu_mkl*
  - python=3.13
  - pytorch-cpu=2.14.1
  - pip
