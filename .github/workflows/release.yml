name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      # For the check that it compiles for macOS.
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/release
        env:
          # `squall ci github` then installs from this repository.
          SQUALL_REPOSITORY: ${{ github.repository }}
      # The archive is named after the crate's version, so a tag that differs fails here.
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes "dist/squall-$GITHUB_REF_NAME-x86_64-linux.tar.gz" dist/checksums.txt
        env:
          GH_TOKEN: ${{ github.token }}
