name: Squall

on:
  push:
  pull_request:

permissions:
  contents: read

env:
  SQUALL_VERSION: @@VERSION@@
  # The repository whose releases hold Squall's archive, as OWNER/NAME.
  SQUALL_REPOSITORY: @@REPOSITORY@@

jobs:
  chaos:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4

      - name: Install Squall
        run: |
          cd "$RUNNER_TEMP"
          from="$GITHUB_SERVER_URL/${SQUALL_REPOSITORY:?set the variable SQUALL_REPOSITORY}/releases/download/$SQUALL_VERSION"
          name="squall-$SQUALL_VERSION-x86_64-linux"
          curl -fsSL --retry 3 --remote-name-all "$from/$name.tar.gz" "$from/checksums.txt"
          sha256sum --check --ignore-missing checksums.txt
          tar -xzf "$name.tar.gz"
          echo "$RUNNER_TEMP/$name" >> "$GITHUB_PATH"

      # Build or start here whatever the scenarios need.

      - name: Run the scenarios
        run: |
          @@FILES@@
          squall validate --strict@@GRANTS@@ -- "${files[@]}"
          squall run --out-dir reports --junit reports/junit.xml --markdown reports/summary.md@@GRANTS@@ -- "${files[@]}"

      - name: Undo whatever a killed run has left
        if: always()
        run: |
          if command -v squall; then squall recover@@GRANTS@@; fi

      - name: Summarise
        if: always()
        run: |
          if [ -f reports/summary.md ]; then cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"; fi

      - name: Publish the reports
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: squall-reports
          path: reports
