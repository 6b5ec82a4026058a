#!/bin/sh
# Fills the folder $1 with an image that runs Debian's programs once /usr is mounted in it.
set -eu
mkdir -p "$1/usr" "$1/etc"
install -d -m 1777 "$1/tmp"
for folder in bin lib lib64 sbin; do ln -s "usr/$folder" "$1/$folder"; done
printf '%s\n' 'root:x:0:0::/:/bin/sh' 'nobody:x:65534:65534::/:/bin/sh' >"$1/etc/passwd"
printf '%s\n' 'root:x:0:' 'nogroup:x:65534:' >"$1/etc/group"
