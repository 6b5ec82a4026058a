version: v1
kind: plugin
items:
  - target: folder
    actions:
      - action: clutter
        shortDesc: Crowd a folder with empty files, as a backlog in a spool or cache does
        example: squall create folder clutter --path ./spool --count 500
        programs: [clutter]
        flags:
          - name: path
            desc: The folder, which must exist.
            required: true
          - name: count
            desc: How many files to make, up to 99999.
            default: "100"
