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
@@RUN@@@@FIND@@@@EXPLORE@@      - name: Undo whatever a killed run has left
        if: always()
        run: |
          if command -v squall; then squall recover@@GRANTS@@; fi

      - name: Summarise
        if: always()
        run: |
          for page in reports/summary.md reports/find.md reports/explore.md; do
            if [ -f "$page" ]; then cat "$page" >> "$GITHUB_STEP_SUMMARY"; fi
          done

      - name: Publish the reports
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: squall-reports
          path: reports
