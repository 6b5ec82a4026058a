#!/bin/sh
# For the guest of vm-run: faults in a container made by hand under cgroup v2, which a scripted engine names.
# Prints lines of `NAME VALUE`, which the test in crates/squall/tests/cli/in_container/cgroup_v2.rs judges.
set -eu
[ "$0" = /script ] || { echo "$0: run it through vm-run" >&2; exit 2; }
export SQUALL_HOME=/tmp/home DOCKER_HOST=unix:///tmp/engine.sock
container=$(echo app | sha256sum | cut -c1-64)
group=/sys/fs/cgroup/docker-$container.scope

echo '+cpu +cpuset +memory' >/sys/fs/cgroup/cgroup.subtree_control
mkdir "$group"
echo '50000 100000' >"$group/cpu.max"
echo 96M >"$group/memory.max"
# shellcheck disable=SC2016 # The inner shell expands it.
unshare -f -p -n -m sh -c 'echo 0 >"$0/cgroup.procs" && exec sleep 600' "$group" &
until pid=$(grep . "$group/cgroup.procs"); do sleep 0.1; done

# One answer serves for both the version and the container.
perl -e '
  socket(my $server, 1, 1, 0) or die;
  bind($server, pack("Sa108", 1, "/tmp/engine.sock")) && listen($server, 8) or die;
  while (accept(my $client, $server)) {
    while (<$client>) { last if /^\r$/ }
    print $client "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n$ARGV[0]";
  }' "{\"ApiVersion\": \"1.41\", \"Id\": \"$container\", \"Name\": \"/app\", \"State\": {\"Pid\": $pid, \"Running\": true}}" &
until [ -S /tmp/engine.sock ]; do sleep 0.1; done

create() { squall create "$@" --in-container app; }
field() { awk -v key="$2" '$1 == key {print $2}' "$group/$1"; }

echo "cpu-plan $(create cpu hog --percent 40 --dry-run 2>&1 | tr -s '\n ' ' ')"
id=$(create cpu hog --percent 40)
before=$(field cpu.stat usage_usec)
sleep 5
echo "cpu-usec $(($(field cpu.stat usage_usec) - before))"
squall destroy "$id"

id=$(create process pause --pid 1)
echo "state $(cut -d' ' -f3 "/proc/$pid/stat")"
squall destroy "$id"

id=$(create memory hog --up-to 50)
echo "memory-anon $(field memory.stat anon)"
echo 1 >"$group/cgroup.freeze"
until [ "$(field cgroup.events frozen)" = 1 ]; do sleep 0.1; done
echo "frozen $(create cpu hog --dry-run 2>&1 | tr -s '\n ' ' ')"
echo "members-before $(wc -l <"$group/cgroup.procs")"
squall destroy "$id"
echo "members-after $(wc -l <"$group/cgroup.procs")"
