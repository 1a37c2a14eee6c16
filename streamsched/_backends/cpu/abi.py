"""The structures of abi.h, for ctypes."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_int, c_uint, c_ulonglong, c_void_p

Entry = ctypes.CFUNCTYPE(c_int, c_char_p, c_char_p, c_uint, c_char_p, c_void_p)
_MESSAGE = c_char * 1024


class Span(ctypes.Structure):
    _fields_ = (
        ("start", c_ulonglong),
        ("stop", c_ulonglong),
        ("label", c_char_p),
        ("writable", c_int),
    )


class Inspection(ctypes.Structure):
    _fields_ = (("spans", POINTER(Span)), ("count", c_uint), ("finding", _MESSAGE))


class Control(ctypes.Structure):
    _fields_ = (
        ("stop", POINTER(c_int)),
        ("inspection", c_void_p),
        ("cooperative", c_int),
        ("simulated", c_int),
        ("seed", c_uint),
        ("patience", c_uint),
        ("baton", c_int),
        ("slept", c_ulonglong),
        ("message", _MESSAGE),
    )
