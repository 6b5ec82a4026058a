#!/bin/sh
# For the guest of vm-run: shapes the packets between the guest and a network namespace in it.
# Prints lines of `NAME JSON`, which the test in crates/squall/tests/cli/shaping/netem.rs judges.
set -eu
[ "$0" = /script ] || { echo "$0: run it through vm-run" >&2; exit 2; }
export SQUALL_HOME=/tmp/home

unshare -n sleep 900 &
holder=$!
until [ "$(readlink /proc/$holder/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.1; done
far() { nsenter -t $holder -n "$@"; }
/sbin/ip link add eth0 type veth peer name eth0 netns $holder
for address in 10.0.0.1/24 fd00::1/64; do /sbin/ip addr add $address dev eth0 nodad 2>/dev/null; done
for address in 10.0.0.2/24 10.0.0.3/24 fd00::2/64; do far /sbin/ip addr add $address dev eth0 nodad 2>/dev/null; done
/sbin/ip link set eth0 up
far /sbin/ip link set eth0 up
mkdir /tmp/www
echo hello >/tmp/www/small
head -c 8000000 /dev/urandom >/tmp/www/large
for port in 22 80 81; do httpd -p $port -h /tmp/www; done
/bin/ping -q -c1 -w20 10.0.0.2 >/dev/null
/bin/ping -q -c1 -w20 fd00::2 >/dev/null
# Someone else's.
/sbin/tc qdisc add dev eth0 root handle 7: netem limit 50000
/sbin/nft add table inet theirs

state() { /sbin/ip -o link | cut -d: -f1,2; /sbin/tc qdisc show; /sbin/nft list ruleset; }
before=$(state)
same() { if [ "$(state)" = "$before" ]; then echo "$1 true"; else echo "$1 false"; state; fi; }
begin() { id=$(squall create net "$@" --timeout 5m); }
end() {
  squall destroy "$id" >/dev/null
  echo "$1 $(squall status "$id" --output json | tr -d '\n')"
}
# NAME COUNT INTERVAL ADDRESS. ping waits for the last answers for only a moment, so its own count is not used.
pings() {
  { /bin/ping -n -c "$2" -i "$3" -W 2 "$4" || true; } | awk -v name="$1" '
    /bytes from/ && !/BAD/ {
      for (i = 1; i <= NF; i++) { split($i, pair, "="); field[pair[1]] = pair[2] + 0 }
      if (/DUP/) { twice++; next }
      if (field["icmp_seq"] < newest) late++; else newest = field["icmp_seq"]
      time = field["time"]; sum += time
      if (!answered++ || time < least) least = time
      if (time > most) most = time
    }
    END {
      printf "%s {\"answered\": %d, \"twice\": %d, \"late\": %d, \"least\": %f, \"most\": %f, \"mean\": %f}\n",
        name, answered, twice, late, least, most, answered ? sum / answered : 0
    }'
}
counter() { awk -v row="$1:" -v name="$2" '$1 == row { if (at) print $at; else for (i = 2; i <= NF; i++) if ($i == name) at = i }' /proc/net/snmp; }
now() { awk '{printf "%d\n", $1 * 1000}' /proc/uptime; }
fetch() {
  began=$(now)
  far wget -q -O /tmp/got "http://10.0.0.1:$2/$3"
  echo "$1 $(($(now) - began))"
  cmp /tmp/got "/tmp/www/$3"
}

for way in out in both; do
  begin delay --delay 200ms --direction $way --peers 10.0.0.2,fd00::2
  pings "delay-$way-v4" 10 0.05 10.0.0.2
  pings "delay-$way-v6" 10 0.05 fd00::2
  pings "delay-$way-other" 3 0.05 10.0.0.3
  end "delay-$way"
done

begin delay --delay 100ms --jitter 200ms --peers 10.0.0.2
pings jitter-ping 100 0.02 10.0.0.2
end jitter

begin delay --delay 100ms --jitter 200ms --correlation 90 --peers 10.0.0.2 --protocol icmp
/sbin/tc qdisc show | grep -c 'delay 200ms *100ms 90%' | sed 's/^/correlated-qdiscs /'
end correlated

begin delay --delay 500ms --direction both --exclude 81
for port in 22 81 80; do fetch "port-$port" $port small; done
end ports

# More packets wait at once than netem's usual limit of 1,000, and the fault ends while they do.
begin delay --delay 4s --peers 10.0.0.2
replies=$(counter Icmp InEchoReps)
for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do /bin/ping -q -c 100 -l 100 -W 0.001 10.0.0.2 >/dev/null || true; done
end busy
echo "busy-answered $(($(counter Icmp InEchoReps) - replies))"

begin delay --delay 20ms --ports 80
fetch transfer-time 80 large
end transfer

for case in out,10.0.0.2 in,fd00::2; do
  way=${case%,*} peer=${case#*,}
  for kind in duplicate corrupt; do
    begin $kind --percent 30 --direction "$way" --peers "$peer"
    pings "$kind-$way-ping" 200 0.005 "$peer"
    end "$kind-$way"
  done
  begin reorder --percent 30 --delay 100ms --direction "$way" --peers "$peer"
  pings "reorder-$way-ping" 200 0.005 "$peer"
  end "reorder-$way"
done

# With offloaded checksums and batches, the file must still arrive whole.
head -c 1200000 /tmp/www/large >/tmp/www/medium
resent=$(counter Tcp RetransSegs)
begin corrupt --percent 10 --ports 80
fetch corrupt-tcp-time 80 medium
end corrupt-tcp
echo "corrupt-tcp-resent $(($(counter Tcp RetransSegs) - resent))"

begin reorder --percent 100 --correlation 50 --gap 4 --delay 1s --direction in --sources 10.0.0.2
# ping does not wait for the delayed answers, so it must go on for longer than the delay.
pings gap-ping 100 0.02 10.0.0.2
end gap

begin reorder --percent 100 --peers 10.0.0.2
pings sparse-ping 3 0.3 10.0.0.2
end sparse

loss=$(squall create net loss --percent 50 --peers 10.0.0.2 --timeout 5m)
begin delay --delay 200ms --peers 10.0.0.2
pings stacked-ping 100 0.01 10.0.0.2
end stacked
squall destroy "$loss" >/dev/null
same ended

for fault in 'delay --delay 200ms' 'duplicate --percent 100' 'corrupt --percent 100' 'reorder --percent 5'; do
  # shellcheck disable=SC2086
  begin $fault --direction both
  [ "$(state)" != "$before" ]
  kill -9 "$(squall status "$id" --output json | awk -F '[:,]' '/"pid"/ {print $2 + 0; exit}')"
  for _ in $(seq 100); do [ "$(state)" != "$before" ] || break; sleep 0.2; done
  same "killed-${fault%% *}"
done
pings after 3 0.05 10.0.0.2
