"""A Job object: a process with all that it starts. Windows ends them when this process ends, however that happens."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes.wintypes import BOOL, DWORD, HANDLE, LARGE_INTEGER, LONG
from typing import Any

assert sys.platform == "win32"

CREATE_SUSPENDED = 0x4
_KILL_ON_JOB_CLOSE = 0x2000
_BASIC_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_PROCESS_SET_QUOTA, _PROCESS_TERMINATE = 0x100, 0x1
_THREAD_SUSPEND_RESUME = 0x2
_SNAP_THREADS = 0x4

# Our own copy, since the types that are set on `ctypes.windll` would hold for the whole program.
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
for _name in ("CreateJobObjectW", "CreateToolhelp32Snapshot", "OpenProcess", "OpenThread"):
    getattr(_kernel, _name).restype = HANDLE


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", LARGE_INTEGER * 2),
        ("flags", DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io", ctypes.c_ulonglong * 6), ("memory", ctypes.c_size_t * 4))


class _Accounting(ctypes.Structure):
    _fields_ = (("times", LARGE_INTEGER * 4), ("totals", DWORD * 2), ("active", DWORD), ("terminated", DWORD))


class _ThreadEntry(ctypes.Structure):
    _fields_ = (("size", DWORD), ("usage", DWORD), ("thread", DWORD), ("process", DWORD), ("rest", LONG * 3))


def _checked(result: Any) -> Any:
    if not result or result == HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


@contextmanager
def _opened(result: int | None) -> Iterator[HANDLE]:
    handle = HANDLE(_checked(result))
    try:
        yield handle
    finally:
        _kernel.CloseHandle(handle)


class Job:
    """Its methods raise OSError.

    No process may break away from it. If one could, the children of whatever Node.js or the launcher of a virtual
    environment starts would do so unasked.
    """

    def __init__(self) -> None:
        self._handle: HANDLE | None = HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
        limits = _ExtendedLimits(_BasicLimits(flags=_KILL_ON_JOB_CLOSE))
        size = ctypes.sizeof(limits)
        _checked(_kernel.SetInformationJobObject(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), size))

    def adopt(self, pid: int) -> None:
        """Take in a process that was created suspended, so that it has started no other yet, and let it run."""
        with _opened(_kernel.OpenProcess(_PROCESS_SET_QUOTA | _PROCESS_TERMINATE, BOOL(False), pid)) as process:
            _checked(_kernel.AssignProcessToJobObject(self._handle, process))
        for thread_id in _threads_of(pid):
            with _opened(_kernel.OpenThread(_THREAD_SUSPEND_RESUME, BOOL(False), thread_id)) as thread:
                _kernel.ResumeThread(thread)

    def has_processes(self) -> bool:
        facts = _Accounting()
        if self._handle is not None:
            size = ctypes.sizeof(facts)
            _checked(
                _kernel.QueryInformationJobObject(self._handle, _BASIC_ACCOUNTING, ctypes.byref(facts), size, None)
            )
        return bool(facts.active)

    def terminate(self) -> None:
        if self._handle is not None:
            _kernel.TerminateJobObject(self._handle, 1)

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            _kernel.CloseHandle(handle)


def _threads_of(pid: int) -> list[int]:
    # `subprocess` has closed the handle of the first thread, which CreateProcess gave it.
    found, entry = [], _ThreadEntry(size=ctypes.sizeof(_ThreadEntry))
    with _opened(_kernel.CreateToolhelp32Snapshot(_SNAP_THREADS, 0)) as snapshot:
        more = _kernel.Thread32First(snapshot, ctypes.byref(entry))
        while more:
            if entry.process == pid:
                found.append(entry.thread)
            more = _kernel.Thread32Next(snapshot, ctypes.byref(entry))
    return found
