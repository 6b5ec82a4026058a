      - name: Install Squall
        env:
          SQUALL_VERSION: @@VERSION@@
          # The repository whose releases hold Squall's archive, as OWNER/NAME.
          SQUALL_REPOSITORY: @@REPOSITORY@@
        run: |
          cd "$RUNNER_TEMP"
          from="$GITHUB_SERVER_URL/${SQUALL_REPOSITORY:?set the variable SQUALL_REPOSITORY}/releases/download/$SQUALL_VERSION"
          name="squall-$SQUALL_VERSION-x86_64-linux"
          curl -fsSL --retry 3 --remote-name-all "$from/$name.tar.gz" "$from/checksums.txt"
          sha256sum --check --ignore-missing checksums.txt
          tar -xzf "$name.tar.gz"
          echo "$RUNNER_TEMP/$name" >> "$GITHUB_PATH"
