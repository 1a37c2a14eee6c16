# Converts the leaves of a value.

cimport cython

import reprlib

PLAIN = frozenset({int, float, bool, str, bytes, type(None)})
cdef int _STEPS_SHOWN = 8


@cython.final
@cython.freelist(8)
cdef class Spot:
    """Where a value is. As text it reads like `argument 1["mask"][2]`."""

    def __init__(self, root, mode, loose, parent, key, is_attribute):
        self.root, self.mode, self.loose = root, mode, loose
        self.parent, self.key, self.is_attribute = parent, key, is_attribute

    def __str__(self):
        cdef list steps = []
        cdef Spot spot = self
        while spot.parent is not None and len(steps) < _STEPS_SHOWN:
            key = f'"{spot.key}"' if isinstance(spot.key, str) else reprlib.repr(spot.key)
            steps.append(f".{spot.key}" if spot.is_attribute else f"[{key}]")
            spot = spot.parent
        return self.root + "..." * (spot.parent is not None) + "".join(reversed(steps))


cdef class Converter:
    """A native function for `transform`."""

    cdef object convert(self, object leaf, Spot spot):
        return leaf

    cpdef bint takes_whole(self, object container) except -1:
        """Whether a container that is no plain dict, list or tuple counts as a leaf."""
        return False

    def __call__(self, leaf, Spot spot not None):
        return self.convert(leaf, spot)


cpdef object transform(
    value, convert, str label="", mode=None, bint deep=True, bint fresh=False
):
    """Return a value with its marks taken off, and each leaf that is no plain scalar converted.

    A container comes back as it is unless something in it changed, or it has to be `fresh`. Without
    `deep`, mappings and dataclasses are leaves.
    """
    if _is_plain(value):
        return value
    cdef Spot spot = Spot.__new__(Spot)
    spot.root, spot.mode = label, mode
    if type(value) is Declared:
        spot.mode, value = (<Declared>value).mode, (<Declared>value).value
    if not enters(convert, value, deep):
        return _apply(convert, value, spot)
    cdef bint keyed = type(value) is dict
    cdef list items = None
    if keyed or type(value) is list or type(value) is tuple:
        items = list((<dict>value).values()) if keyed else list(value)
    if items is None or not _is_flat(items, deep):
        from .walk import walk

        return walk(value, convert, spot, deep, fresh)
    cdef list keys = list(value) if keyed else None
    cdef Spot inner
    cdef Py_ssize_t place
    for place in range(len(items)):
        given = item = items[place]
        if _is_plain(item):
            continue
        inner = Spot.__new__(Spot)
        inner.root, inner.mode, inner.loose, inner.parent = label, spot.mode, keyed, spot
        inner.key = keys[place] if keyed else place
        if type(item) is Declared:
            inner.mode, item = (<Declared>item).mode, (<Declared>item).value
        items[place] = item = _apply(convert, item, inner)
        fresh |= item is not given
    if not fresh:
        return value
    if keyed:
        return {keys[place]: items[place] for place in range(len(items))}
    return items if type(value) is list else tuple(items)


cpdef bint enters(convert, value, bint deep) except -1:
    if type(value) is list or type(value) is tuple or type(value) is dict:
        return deep or type(value) is not dict
    if not is_container(value, deep):
        return False
    return not (isinstance(convert, Converter) and (<Converter>convert).takes_whole(value))


cdef inline bint _is_plain(value) noexcept:
    """Whether its type is in `PLAIN`, with no hashing."""
    return (
        value is None or type(value) is int or type(value) is float or type(value) is bool
        or type(value) is str or type(value) is bytes
    )


cdef inline object _apply(convert, leaf, Spot spot):
    if isinstance(convert, Converter):
        return (<Converter>convert).convert(leaf, spot)
    return convert(leaf, spot)


cdef bint _is_flat(list items, bint deep) except -1:
    for item in items:
        if type(item) is Declared:
            item = (<Declared>item).value
        if not _is_plain(item) and is_container(item, deep):
            return False
    return True


@cython.final
cdef class _Leaves(Converter):
    cdef dict found

    cdef object convert(self, object leaf, Spot spot):
        return self.found.setdefault(<size_t><void*>leaf, leaf)


cpdef list leaves(arguments):
    """Return each thing, at any depth, that is neither a container nor a plain scalar."""
    cdef _Leaves collect = _Leaves.__new__(_Leaves)
    collect.found = {}
    for argument in arguments:
        if not _is_plain(argument):
            transform(argument, collect)
    return list(collect.found.values())


@cython.final
cdef class _Swap(Converter):
    cdef object function
    cdef bint changed

    cdef object convert(self, object leaf, Spot spot):
        if type(self.function) is dict:
            value = (<dict>self.function).get(<size_t><void*>leaf, leaf)
        else:
            value = self.function(leaf)
        self.changed |= value is not leaf
        # The walk takes the marks off containers, so they go on the arrays inside.
        return _declare(value, spot.mode) if spot.mode is not None and _takes_mark(value) else value


def replace(arguments, convert):
    """Return arguments with their leaves converted, by a function or by a dict of identities.

    An argument with no new leaf stays as it is.
    """
    cdef _Swap swap = _Swap.__new__(_Swap)
    cdef list results = []
    swap.function = convert
    for argument in arguments:
        swap.changed = False
        result = argument if _is_plain(argument) else transform(argument, swap)
        results.append(result if swap.changed else argument)
    return tuple(results)
