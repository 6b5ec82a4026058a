      - name: Run the scenarios
        run: |
          @@FILES@@
          squall validate --strict@@GRANTS@@ -- "${files[@]}"
          squall run --out-dir reports --junit reports/junit.xml --markdown reports/summary.md@@GRANTS@@ -- "${files[@]}"

