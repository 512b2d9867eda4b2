"""System calls that Python lacks. Nothing can be installed in a cell, so no binding will do."""

from __future__ import annotations

import array
import ctypes
import os
import socket
from typing import Sequence

O_PATH = 0o10000000  # many of conda's Pythons lack it in `os`
libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, what: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")
    return result


def syscall(what: str, *arguments: object) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return checked(libc.syscall(*wide), what)


def send_descriptors(channel: socket.socket, text: str, descriptors: Sequence[int]) -> None:
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))]
    channel.sendmsg([os.fsencode(text) or b" "], rights if descriptors else [])


def receive_descriptors(channel: socket.socket) -> tuple[str, list[int]]:
    text, rights, _, _ = channel.recvmsg(4096, socket.CMSG_SPACE(64), socket.MSG_CMSG_CLOEXEC)
    return os.fsdecode(text).strip(), [n for _, _, data in rights for n in array.array("i", data)]
