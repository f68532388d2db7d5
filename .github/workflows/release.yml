name: Release

# Tags only: this is the one workflow that compiles the vendored OpenSSL. It uses no cache, so that the artifacts
# depend on the tagged source alone.
on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        # A Linux binary requires the glibc version that it was built with, or a later one.
        os: [ubuntu-22.04, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    env:
      AWS_LC_SYS_PREBUILT_NASM: "1"
      RUSTFLAGS: ${{ matrix.os == 'windows-latest' && '-C target-feature=+crt-static' || '' }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: scripts/release
      - run: pipx run maturin build --release --out dist
      - name: Run the demo from the wheel, outside the checkout
        run: |
          pipx install dist/*.whl
          cd "$RUNNER_TEMP" && ibb demo
      - uses: actions/upload-artifact@v4
        with:
          name: ibb-${{ matrix.os }}
          path: dist
