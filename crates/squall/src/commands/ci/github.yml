name: Squall

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  chaos:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4

@@INSTALL@@
@@SETUP@@
      - name: Run the scenarios
        run: |
          @@FILES@@
          squall validate --strict@@GRANTS@@ -- "${files[@]}"
          squall run --out-dir reports --junit reports/junit.xml --markdown reports/summary.md@@GRANTS@@ -- "${files[@]}"
@@FIND@@
      - name: Undo whatever a killed run has left
        if: always()
        run: |
          if command -v squall; then squall recover@@GRANTS@@; fi

      - name: Summarise
        if: always()
        run: |
          if [ -f reports/summary.md ]; then cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"; fi
          if [ -f reports/find.json ]; then
            jq -r '"\n    required \(.required.value): \(.required.verdict)\n    \(.summary)"' reports/find.json >> "$GITHUB_STEP_SUMMARY"
          fi

      - name: Publish the reports
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: squall-reports
          path: reports
