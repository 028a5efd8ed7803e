# A GitHub Actions workflow that quantizes a checkpoint and keeps the files only if they pass the gate.
# It expects Ingot's source in ingot/, such as a submodule, and the checkpoint and the text in the repository.
name: Quantize
on: [push]

env:
  MODEL: checkpoint
  TEXT: evaluation.txt.gz
  MIXES: Q4_K_M,Q8_0
  MAX_KLD: "0.1"

jobs:
  gate:
    runs-on: ubuntu-latest
    container: gcc:16
    steps:
      - run: apt-get update && apt-get install -y git-lfs
      - uses: actions/checkout@v4
        with: { lfs: true, submodules: true }
      - name: Build Ingot
        run: |
          make -C ingot -j"$(nproc)" setup all
          echo "$PWD/ingot/build/bin" >>"$GITHUB_PATH"
      - name: Quantize and gate
        id: gate
        run: |
          mkdir reports
          trap 'cat reports/table.md >>"$GITHUB_STEP_SUMMARY"' EXIT
          ingot-quantize "$MODEL" models "$MIXES" --verify "$TEXT" --max-kld "$MAX_KLD" \
            --junit reports/junit.xml --markdown reports/table.md --html reports/report.html
          ingot-inspect --sha256 models >models/SHA256SUMS
      - uses: actions/upload-artifact@v4
        if: always()
        with: { name: reports, path: reports }
      - uses: actions/upload-artifact@v4
        with: { name: models, path: models }
