# kt-kernel has no build for the other oracles' Python. `make oracles` adds it, without its GPU dependencies.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.9.1=cpu*
  - pip
