# shellcheck shell=bash disable=SC2034,SC2154
# What every lab shares: namespaces and cgroups of its own, with no route out. It is no security boundary.
# A lab sets `kind` and `usage` before it sources this file, and `lab_path` and `lab_env` after.
set -euo pipefail
umask 022

die() { echo "${0##*/}: $*" >&2; exit 1; }

[[ $# -ge 2 ]] || die "usage: $usage"
[[ $EUID -eq 0 ]] || die "needs root"
action=$1
dir=$(realpath -m "$2")
self=$(realpath "$0")
shift 2
state=$dir/$kind-state # removed by `down`
logs=$dir/$kind-logs   # kept by `down`
# Short and plain: it goes into unix socket paths and config files.
[[ $dir =~ ^[A-Za-z0-9/._-]{2,60}$ ]] || die "DIR must be a plain path of at most 60 characters"
[[ ! $dir/ =~ ^/(run|var/lib|var/log)/ ]] || die "the lab hides /run, /var/lib and /var/log: pick another DIR"

# needs PROGRAM...
needs() {
  local program
  for program; do
    PATH=$lab_path command -v "$program" >/dev/null || die "$program is missing; .ci/run installs it"
  done
}

# wait_for SECONDS COMMAND...
wait_for() {
  local end=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || die "timed out on: $* (see $logs)"
    sleep 0.2
  done
}

# Prints the lab's init PID. The start time guards against PID reuse.
init_pid() {
  local pid start
  [[ -s $state/init ]] && read -r pid start <"$state/init" &&
    [[ $(cut -d' ' -f22 "/proc/$pid/stat" 2>/dev/null) == "$start" ]] && echo "$pid"
}

# One new child of the caller's own cgroup in every hierarchy.
make_cgroups() {
  local name path parent child
  while IFS=: read -r _ name path; do
    name=${name#name=}
    parent=/sys/fs/cgroup/${name:-unified}${path%/}
    [[ -d $parent ]] || continue
    child=$parent/$kind-lab-$$
    mkdir "$child"
    echo "$child" >>"$state/cgroups"
    if [[ $name == cpuset ]]; then
      cat "$parent/cpuset.cpus" >"$child/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$child/cpuset.mems"
    fi
  done </proc/self/cgroup
}

join_cgroups() {
  local cg
  while read -r cg; do echo "$BASHPID" >"$cg/cgroup.procs"; done <"$state/cgroups"
}

start_sandbox() {
  [[ -d /sys/fs/cgroup/freezer ]] || die "needs the cgroup v1 (hybrid) layout"
  make_cgroups
  (
    join_cgroups
    exec env -i PATH="$lab_path" HOME="$state" setsid --fork \
      unshare --net --mount --pid --uts --ipc --cgroup --fork --propagation private \
      bash "$self" _init "$dir"
  ) </dev/null >"$logs/init.log" 2>&1
  wait_for 10 init_pid
}

# First steps of PID 1 in the new namespaces.
isolate() {
  local stat name path
  [[ $$ -eq 1 ]] || die "_init is internal"
  # /proc is still the outer one, so this is our PID as seen from outside.
  read -ra stat </proc/self/stat
  echo "${stat[0]} ${stat[21]}" >"$state/init"
  mount -t proc proc /proc
  umount -Rl /sys
  mount -t sysfs sysfs /sys
  # Mounted again from here, each hierarchy shows only the lab's own subtree.
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while read -r path; do
    name=$(cut -d/ -f5 <<<"$path")
    path=/sys/fs/cgroup/$name
    mkdir "$path"
    case $name in
      unified) mount -t cgroup2 cgroup2 "$path" ;;
      systemd) mount -t cgroup -o none,name=systemd cgroup "$path" ;;
      *) mount -t cgroup -o "$name" cgroup "$path" ;;
    esac
  done <"$state/cgroups"
  for path in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs "$path"; done
  # Machine-wide settings stay read-only.
  for path in /proc/sys/{vm,kernel,fs} /sys/module; do mount --bind -o ro "$path" "$path"; done
  hostname lab
  ip link set lo up
}

# spawn NAME ARGS...
spawn() { "$@" >"$logs/$1.log" 2>&1 & }

# Replaces this process with a command inside the lab.
enter() {
  local pid
  pid=$(init_pid) || die "not running"
  join_cgroups
  exec nsenter -t "$pid" -n -m -p -u -i -C env -C "$PWD" "${lab_env[@]}" "$@"
}
inside() { (enter "$@"); }

remove_cgroups() {
  local cg
  while read -r cg; do
    [[ -d $cg ]] || continue
    # A task frozen by cgroup v1 does not die until it is thawed.
    find "$cg" -name freezer.state -exec sh -c 'echo THAWED >"$1"' sh {} \;
    find "$cg" -depth -type d -exec rmdir {} + || true
  done <"$state/cgroups"
  while read -r cg; do [[ ! -d $cg ]] || return 1; done <"$state/cgroups"
}

# Killing PID 1 ends every process in the lab; its mounts and network go with them.
down() {
  local pid
  if pid=$(init_pid); then kill -KILL "$pid"; fi
  if [[ -f $state/cgroups ]]; then wait_for 30 remove_cgroups; fi
  rm -rf --one-file-system "$state"
}

# busybox_rootfs ROOT
busybox_rootfs() {
  local applet
  mkdir -p "$1"/{bin,etc,www}
  install -d -m 1777 "$1/tmp"
  cp /bin/busybox "$1/bin/"
  for applet in $(/bin/busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$1/bin/$applet"
  done
  # Serves its host name on port 8080. PID 1 ignores SIGTERM unless it traps it.
  printf '%s\n' '#!/bin/sh' 'trap "exit 0" TERM' 'hostname >/www/index.html' \
    'httpd -f -p 8080 -h /www &' 'wait $!' >"$1/bin/serve"
  chmod 755 "$1/bin/serve"
  chmod 1777 "$1/www"
}
