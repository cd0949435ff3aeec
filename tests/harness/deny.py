"""Runs a command on which one system call fails, as under a container's filter: deny.py CALL ERRNO COMMAND..."""

import ctypes
import errno
import os
import platform
import struct
import sys

CALLS = {
    "x86_64": {"madvise": 28, "fdatasync": 75, "io_uring_setup": 425, "io_uring_enter": 426},
    "aarch64": {"madvise": 233, "fdatasync": 83, "io_uring_setup": 425, "io_uring_enter": 426},
}
LOAD_NUMBER, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x00050000, 0x7FFF0000
NO_NEW_PRIVILEGES, SECCOMP, FILTER = 38, 22, 2

if __name__ == "__main__":
    steps = [
        (LOAD_NUMBER, 0, 0, 0),
        (JUMP_IF_EQUAL, 0, 1, CALLS[platform.machine()][sys.argv[1]]),
        (RETURN, 0, 0, FAIL | getattr(errno, sys.argv[2])),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(NO_NEW_PRIVILEGES, word(1), word(0), word(0), word(0)) == 0
    assert prctl(SECCOMP, word(FILTER), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
    os.execv(sys.argv[3], sys.argv[3:])
