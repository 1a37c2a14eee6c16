"""The structures of abi.h, for ctypes."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_int, c_uint, c_ulonglong, c_void_p

LaunchFunction = ctypes.CFUNCTYPE(c_int, c_char_p, c_char_p, c_uint, c_char_p, c_void_p)


class Control(ctypes.Structure):
    _fields_ = (
        ("stop", POINTER(c_int)),
        ("cooperative", c_int),
        ("simulated", c_int),
        ("patience", c_uint),
        ("baton", c_int),
        ("slept", c_ulonglong),
        ("message", c_char * 512),
    )


class Kernel(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("launch", c_void_p),
        ("parameter_count", c_uint),
        ("parameter_offsets", POINTER(c_uint)),
        ("parameter_sizes", POINTER(c_uint)),
        ("static_shared_bytes", c_uint),
        ("max_threads", c_uint),
        ("may_wait", c_int),
        ("globals", c_char_p),
        ("probe", c_void_p),
    )


class Symbol(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("address", c_void_p),
        ("size", c_ulonglong),
        ("writable", c_int),
        ("constant", c_int),
        ("next", c_void_p),
    )


class Module(ctypes.Structure):
    _fields_ = (("kernel_count", c_uint), ("kernels", POINTER(Kernel)), ("symbols", c_void_p))
