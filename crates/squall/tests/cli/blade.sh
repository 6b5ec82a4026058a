#!/bin/sh
# As a team would have written it for ChaosBlade.
set -eu

uid=$(blade create cpu load --cpu-count 1 --cpu-percent 5 --timeout 60 | jq -r .result)
[ "$(blade status "$uid" | jq -r .result.Status)" = Success ]
[ "$(blade status --type create --status Success | jq -r '.result[0].Uid')" = "$uid" ]
blade destroy "$uid" | jq -e '.success and .code == 200'
[ "$(blade s --uid "$uid" | jq -r .result.Status)" = Destroyed ]
echo finished
