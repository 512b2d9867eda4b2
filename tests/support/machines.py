"""Starts `matrix` as on other machines: as an ordinary user, or with system calls refused."""

import ctypes
import errno
import os
import struct

ORDINARY_USER = 54321
_NAMESPACES, _LANDLOCK = {272: errno.EPERM, 165: errno.EPERM}, {444: errno.ENOSYS}
# What each refuses. A rented container refuses unshare and mount, as Docker's profile does.
MACHINES = {"overlay": {}, "landlock": _NAMESPACES, "neither": _NAMESPACES | _LANDLOCK}


def become(machine, user):
    """In a new process."""
    code = [(0x20, 0, 0, 0)]
    for number, error in MACHINES[machine].items():
        code += [(0x15, 0, 1, number), (6, 0, 0, 0x50000 | error)]
    lines = b"".join(struct.pack("HBBI", *line) for line in [*code, (6, 0, 0, 0x7FFF0000)])
    program, libc = ctypes.create_string_buffer(lines), ctypes.CDLL(None)
    libc.prctl(38, 1, 0, 0, 0)
    assert not libc.prctl(22, 2, struct.pack("HP", len(code) + 1, ctypes.addressof(program)), 0, 0)
    if user != os.getuid():
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
