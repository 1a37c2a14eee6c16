"""Random graphs with parameters, temporaries and functions, and replays with random values."""

import streamsched as ss

from . import effects
from .effects import Effect
from .memory import INT


def replays(rng, lab, buffers):
    """Capture a graph, and return some replays of it. Their arrays may alias anything in it."""
    sched = lab.sched
    first = rng.choice([one for one in buffers if one.device is not None])
    beside = [one for one in buffers if one.device == first.device]
    length = rng.choice((8, 96, 192))

    def tile():
        start = length * rng.randrange(first.data.size // INT.itemsize // length)
        return rng.choice(beside).flat(INT, start, start + length)

    defaults = [tile(), tile()]
    arrays, scalar = [ss.Parameter(one.real()) for one in defaults], ss.Parameter(7)
    fixed = [tile(), tile()]
    kinds = ("add", "mix", "mix", "temporary", *rng.choice(((), ("copy", "fill", "function"))))
    tasks = [(rng.choice(kinds), *rng.choices(range(4), k=2)) for _ in range(rng.randint(1, 5))]
    tasks += [("add", 0, 0), ("mix", 2, 1)]  # So that it takes every parameter.

    def run(name, *args):
        sched.launch(lab.module[name], *args, length, grid=-(-length // 64), block=64)

    with sched.capture() as graph, sched.on(sched.devices[first.device]):
        operands = [*arrays, *(one.real() for one in fixed)]
        for kind, to, of in tasks:
            dst, src = operands[to], operands[of]
            if kind == "add":
                run("add", dst, scalar)
            elif kind == "mix":
                run("mix", dst, src, ss.read(src))
            elif kind == "temporary":
                between = sched.empty(length, INT)
                run("assign", ss.overwrite(between), src)
                run("mix", dst, between, between)
                del between
            elif kind == "copy":
                sched.copy(dst, src)
            elif kind == "fill":
                sched.fill(dst, scalar)
            else:
                sched.run_on_host(len, ss.read([src]))

    def replay():
        parts = [rng.choice((one, tile(), tile())) for one in defaults]
        number = rng.choice((7, rng.randrange(1000)))
        modelled = [_model(kind, [*parts, *fixed], to, of, number) for kind, to, of in tasks]

        def submit(**options):
            changed = zip(arrays, parts, defaults, strict=True)
            values = {key: part.real() for key, part, default in changed if part is not default}
            return sched.replay(
                graph, values | ({} if number == 7 else {scalar: number}), **options
            )

        return effects.replay(lab, graph, modelled)._replace(submit=submit)

    return [replay() for _ in range(rng.randint(1, 3))]


def _model(kind, parts, to, of, number):
    dst, src = parts[to], parts[of]

    def apply():
        if kind == "add":
            dst.words[:] += number
        elif kind in ("mix", "temporary"):
            dst.words[:] = 3 * dst.words + 12 * src.words + 1
        elif kind != "function":
            dst.words[:] = src.words if kind == "copy" else number

    reads = {"add": [dst], "fill": [], "copy": [src], "function": [src]}.get(kind, [dst, src])
    return Effect(None, apply, reads, [] if kind == "function" else [dst])
