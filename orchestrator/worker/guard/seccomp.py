"""Seccomp: each system call that changes a file waits until the supervisor has seen it."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import struct
from typing import Callable, NamedTuple, Sequence

from .kernel import checked, libc, syscall

OPEN, MAKE, REMOVE, RENAME, LINK, CHANGE = "open", "make", "remove", "rename", "link", "change"

# By x86-64 number: what it does, and which arguments hold each path's folder and its text.
_PLAIN, _AT, _DESCRIPTOR = ((None, 0),), ((0, 1),), ((0, None),)
_TWO_PLAIN, _TWO_AT = ((None, 0), (None, 1)), ((0, 1), (2, 3))
_CALLS: dict[int, tuple[str, Sequence[tuple[int | None, int | None]]]] = {
    **dict.fromkeys((2, 85), (OPEN, _PLAIN)),  # open, creat
    257: (OPEN, _AT),
    **dict.fromkeys((83, 133), (MAKE, _PLAIN)),  # mkdir, mknod
    **dict.fromkeys((258, 259), (MAKE, _AT)),
    88: (MAKE, ((None, 1),)),  # symlink
    266: (MAKE, ((1, 2),)),
    **dict.fromkeys((84, 87), (REMOVE, _PLAIN)),  # rmdir, unlink
    263: (REMOVE, _AT),
    82: (RENAME, _TWO_PLAIN),
    **dict.fromkeys((264, 316), (RENAME, _TWO_AT)),
    86: (LINK, _TWO_PLAIN),
    265: (LINK, _TWO_AT),
    # Size, mode, owner, times and attributes, which Landlock doesn't cover.
    **dict.fromkeys((76, 90, 92, 94, 132, 188, 189, 197, 198, 235), (CHANGE, _PLAIN)),
    **dict.fromkeys((260, 261, 268, 280, 452, 463, 466), (CHANGE, _AT)),
    **dict.fromkeys((91, 93, 190, 199), (CHANGE, _DESCRIPTOR)),
}
_FLAGS_OF_OPEN = {2: 1, 257: 2}  # the argument. Opening to read is never intercepted
_RMDIR, _UNLINKAT, _AT_REMOVEDIR, _AT_FDCWD = 84, 263, 0x200, -100
_TO_WRITE = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_X86_64, _ALLOW, _NOTIFY = 0xC000003E, 0x7FFF0000, 0x7FC00000
_SECCOMP, _SET_FILTER, _PR_SET_NO_NEW_PRIVS = 317, 1, 38
# Without the first, older kernels turn on a mitigation that slows the whole process.
_SPECULATION_ALLOWED, _NEW_LISTENER, _NO_INTERRUPTION = 4, 8, 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_NOTICE, _CONTINUE, _WAKE_ON_THE_SAME_CORE = struct.Struct("QIIiIQ6Q"), 1, 1


class FileChange(NamedTuple):
    action: str
    paths: Sequence[str]  # absolute, with any links and `..` still in them
    flags: int  # of `open`
    follows_links: bool  # at the end of the path


class Done(NamedTuple):
    """The answer for a call that is not to run."""

    error: int = 0
    descriptor: int | None = None  # ours, which it gets in place of the file that it opens


def _program() -> bytes:
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _X86_64), (_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 0)]
    for number in _CALLS:
        answer = [(_RETURN, 0, 0, _NOTIFY)]
        if number in _FLAGS_OF_OPEN:
            test = [(_LOAD, 0, 0, 16 + 8 * _FLAGS_OF_OPEN[number]), (_IF_ANY_BIT, 0, 1, _TO_WRITE)]
            answer = [*test, *answer, (_RETURN, 0, 0, _ALLOW)]
        code += [(_IF_EQUAL, 0, len(answer), number), *answer]
    return b"".join(struct.pack("HBBI", *line) for line in [*code, (_RETURN, 0, 0, _ALLOW)])


def intercept_changes() -> int:
    """In the process to be guarded. Returns the descriptor that `serve` takes."""
    code = ctypes.create_string_buffer(_program())
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    flags = _SPECULATION_ALLOWED | _NEW_LISTENER
    checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl")
    with contextlib.suppress(OSError):  # from Linux 5.19
        return syscall("seccomp", _SECCOMP, _SET_FILTER, flags | _NO_INTERRUPTION, program)
    return syscall("seccomp", _SECCOMP, _SET_FILTER, flags, program)


def _text_at(pid: int, address: int) -> str:
    """Not by process_vm_readv, which many containers refuse."""
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        data = os.pread(memory, 256, address)
        data = data if b"\0" in data else os.pread(memory, 4096, address)
        return os.fsdecode(data.partition(b"\0")[0])
    finally:
        os.close(memory)


def _path(pid: int, folder: int, address: int) -> str:
    text = _text_at(pid, address) if address else ""
    if text.startswith("/"):
        return text
    base = os.readlink(f"/proc/{pid}/{'cwd' if folder == _AT_FDCWD else f'fd/{folder}'}")
    return f"{base}/{text}" if text else base


def _change(pid: int, number: int, arguments: Sequence[int]) -> FileChange:
    action, places = _CALLS[number]
    paths = [
        _path(
            pid,
            _AT_FDCWD if folder is None else ctypes.c_int(arguments[folder]).value,
            0 if text is None else arguments[text],
        )
        for folder, text in places
    ]
    of_creat = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    flags = arguments[_FLAGS_OF_OPEN[number]] & 0x7FFFFFFF if number in _FLAGS_OF_OPEN else of_creat
    removes_a_folder = number == _RMDIR or (number == _UNLINKAT and arguments[2] & _AT_REMOVEDIR)
    return FileChange(action, paths, flags, action in (OPEN, CHANGE) or bool(removes_a_folder))


def _answer(listener: int, decide: Callable[[FileChange], Done | None]) -> None:
    notice = bytearray(_NOTICE.size)
    fcntl.ioctl(listener, _RECEIVE, notice)
    cookie, pid, _, number, _, _, *arguments = _NOTICE.unpack(notice)
    result = 0
    try:
        change = _change(pid, number, arguments)
        done = decide(change)
        if done and done.descriptor is not None:
            with os.fdopen(done.descriptor, "rb"):
                on_exec = change.flags & os.O_CLOEXEC
                given = bytearray(struct.pack("QIIII", cookie, 0, done.descriptor, 0, on_exec))
                result = fcntl.ioctl(listener, _ADD_DESCRIPTOR, given)
    except Exception as error:  # the call must never be left waiting, nor run unchecked
        done = Done(getattr(error, "errno", None) or errno.EIO)
    reply = (result, -done.error, 0) if done else (0, 0, _CONTINUE)
    fcntl.ioctl(listener, _SEND, bytearray(struct.pack("QqiI", cookie, *reply)))


def serve(listener: int, decide: Callable[[FileChange], Done | None]) -> None:
    """Until the last of its processes has gone. `decide` returns None to let a call run."""
    with contextlib.suppress(OSError):  # from Linux 6.6
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THE_SAME_CORE)
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    while waiting.poll()[0][1] & select.POLLIN:
        with contextlib.suppress(OSError):  # a signal has stopped the caller meanwhile
            _answer(listener, decide)
    os.close(listener)
