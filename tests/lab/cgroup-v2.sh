#!/bin/sh
# For the guest of vm-run: puts hogs below nested cgroup v2 limits.
# Prints lines of `NAME JSON`, which the test in crates/squall/tests/cli/host/cgroup_v2.rs judges.
set -eu
[ "$0" = /script ] || { echo "$0: run it through vm-run" >&2; exit 2; }
export SQUALL_HOME=/tmp/home
outer=/sys/fs/cgroup/outer
inner=$outer/inner

echo '+cpu +memory' >/sys/fs/cgroup/cgroup.subtree_control
mkdir $outer
echo '+cpu +memory' >$outer/cgroup.subtree_control
mkdir $inner
# The tighter limits are the ancestor's.
echo '50000 100000' >$outer/cpu.max
echo '80000 100000' >$inner/cpu.max
echo 96M >$outer/memory.max
echo 200M >$inner/memory.max

inside() { sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' $inner "$@"; }
record() { echo "$1 $(squall status "$2" --output json | tr -d '\n')"; }

id=$(inside squall create cpu hog --percent 40)
sleep 3
record cpu "$id"
squall destroy "$id"

id=$(inside squall create cpu hog --up-to 80)
sleep 3
record cpu-total "$id"
squall destroy "$id"

id=$(inside squall create memory hog --up-to 60)
echo "memory-anon $(awk '$1 == "anon" {print $2}' $outer/memory.stat)"
record memory "$id"
squall destroy "$id"

id=$(inside squall create memory hog --size 200MB --rate 50MB/s)
while squall status "$id" --output json | grep -q '"status": *"active"'; do sleep 1; done
record oom "$id"
squall destroy "$id"
