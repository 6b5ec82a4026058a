"""Runs a shell command in a new cgroup whose BPF program drops all that it sends.

The file `removed` appears once the cgroup is gone.
"""

import ctypes
import os
import platform
import struct
import subprocess
import sys
import tempfile

LOAD, ATTACH, CGROUP_SKB, EGRESS = 5, 8, 8, 1


def bpf(command, fields):
    number = {"x86_64": 321, "aarch64": 280}[platform.machine()]
    result = ctypes.CDLL(None, use_errno=True).syscall(number, command, fields, len(fields))
    assert result >= 0, os.strerror(ctypes.get_errno())
    return result


mount = "/sys/fs/cgroup/unified" if os.path.isdir("/sys/fs/cgroup/unified") else "/sys/fs/cgroup"
cgroup = tempfile.mkdtemp(prefix="squall-test-", dir=mount)
try:
    return_zero = ctypes.create_string_buffer(struct.pack("B7xB7x", 0xB7, 0x95))
    licence = ctypes.create_string_buffer(b"MIT")
    program = bpf(LOAD, struct.pack("IIQQ", CGROUP_SKB, 2, *map(ctypes.addressof, [return_zero, licence])))
    bpf(ATTACH, struct.pack("III", os.open(cgroup, os.O_RDONLY), program, EGRESS))
    subprocess.run(["sh", "-ec", f"echo $$ >{cgroup}/cgroup.procs; {sys.argv[1]}"], check=True)
finally:
    os.rmdir(cgroup)
    open("removed", "w").close()
