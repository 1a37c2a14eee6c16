"""Calls that wait for the device, and how much a stream and a device can queue."""

import contextlib
import ctypes
import itertools
import time
from concurrent.futures import ThreadPoolExecutor, wait
from ctypes import byref, c_void_p

from streamsched._engine import MAX_WEIGHT, WINDOW
from tests import standin
from tests.raw import PORTABLE, SLEEPS, UNTIMED

from ..support import Driver
from . import anything, fact

RETURNS, WAITS, STALLS = "returns", "waits", "waits, and stalls other threads' launches"
MIB = 1 << 20
_serials = itertools.count()


def patience():
    """Seconds after which a call counts as waiting. A stand-in shares its cores with others."""
    return 0.6 if standin.rehearsed() else 0.25


@contextlib.contextmanager
def threads(driver):
    with ThreadPoolExecutor(2, initializer=driver.bind, initargs=(0,)) as pool:
        yield pool


def ends(future):
    return not wait([future], patience()).not_done


def completes(driver, event):
    end = time.monotonic() + patience()
    while driver.call("query", event) and time.monotonic() < end:
        time.sleep(0.001)
    return not driver.call("query", event)


def beside_held_work(driver, call):
    """Say what `call(held stream, idle stream)` does while a kernel runs on and on."""
    held, idle, third = driver.streams[:3]
    event = driver.event()

    def bystander():
        driver.tick(third)
        driver.do("record", event, third)
        return completes(driver, event)

    with threads(driver) as pool, driver.held(held):
        started = pool.submit(call, held, idle)
        found = RETURNS
        if not ends(started):
            other = pool.submit(bystander)
            wait([other], 2 * patience())
            found = WAITS if other.done() else STALLS
    started.result()
    return found


def hidden_wait(text, assumed, only=None):
    """Register a function that prepares a call and returns it."""
    milder = (RETURNS, WAITS, STALLS)[: (RETURNS, WAITS, STALLS).index(assumed)]

    def register(prepare):
        fact(f"Beside a running kernel, {text}", assumed, harmless=milder.__contains__, only=only)(
            lambda driver: beside_held_work(driver, prepare(driver))
        )

    return register


def fresh_image(driver, body=""):
    """Return a module that no cache in the driver has seen."""
    source = f'extern "C" __global__ void k(int* x) {{ {body} *x = {next(_serials)}; }}'
    return driver.compile(source, "k")


@hidden_wait("a download to pageable memory behind it", WAITS)
def _(driver):
    host, memory = ctypes.create_string_buffer(MIB), driver.memory(MIB)
    return lambda held, _: driver.do("download", host, memory, MIB, held)


@hidden_wait("an upload from pageable memory behind it", WAITS)
def _(driver):
    host, memory = ctypes.create_string_buffer(16 * MIB), driver.memory(16 * MIB)
    return lambda held, _: driver.do("upload", memory, host, 16 * MIB, held)


@hidden_wait("copies and fills of pinned and device memory behind it", RETURNS)
def _(driver):
    host, a, b = driver.pinned(MIB), driver.memory(MIB), driver.memory(MIB)

    def enqueue(held, _):
        driver.do("upload", a, host, MIB, held)
        driver.do("fill", b, 1, MIB // 4, held)
        driver.do("copy", b, a, MIB, held)
        assert driver.copy_2d(held, a, b, 512, 100, 100) == 0
        driver.do("download", host, b, MIB, held)

    return enqueue


@hidden_wait("allocating device memory", RETURNS)
def _(driver):
    return lambda *_: driver.memory(64 * MIB)


@hidden_wait("freeing device memory", STALLS)
def _(driver):
    memory = driver.memory(64 * MIB)
    return lambda *_: driver.do("free", memory)


@hidden_wait("pinning memory", WAITS)
def _(driver):
    return lambda *_: driver.make("allocate_host", 64 * MIB, PORTABLE)


@hidden_wait("freeing pinned memory", STALLS)
def _(driver):
    host = driver.pinned(64 * MIB)
    return lambda *_: driver.do("free_host", host)


@hidden_wait("loading a module and finding its kernel", STALLS)
def _(driver):
    image, symbol = fresh_image(driver)
    if standin.rehearsed():
        driver.make("load", image)  # Building its twin would be taken for a wait.
    return lambda *_: driver.make("get_function", driver.make("load", image), symbol)


@hidden_wait("unloading a module", WAITS)
def _(driver):
    image, symbol = fresh_image(driver)
    module = driver.make("load", image)
    driver.make("get_function", module, symbol)
    return lambda *_: driver.do("unload", module)


@hidden_wait("a loaded kernel's first launch", RETURNS)
def _(driver):
    image, symbol = fresh_image(driver)
    kernel = driver.make("get_function", driver.make("load", image), symbol)
    return lambda _, idle: driver.launch(idle, kernel, driver.scratch)


@hidden_wait("the first launch of a kernel with a large stack", STALLS, only="cuda")
def _(driver):
    body = "volatile int a[4096]; for (int i = 0; i < 4096; i++) a[i] = i; x[1] = a[x[2] & 4095];"
    image, symbol = fresh_image(driver, body)
    kernel = driver.make("get_function", driver.make("load", image), symbol)
    return lambda _, idle: driver.launch(idle, kernel, driver.scratch)


@hidden_wait("making 2,000 events", RETURNS)
def _(driver):
    return lambda *_: [driver.event(UNTIMED) for _ in range(2000)]


@hidden_wait("making and destroying a stream", RETURNS)
def _(driver):
    return lambda *_: driver.do("stream_destroy", driver.stream())


@hidden_wait("building, launching and destroying a graph", RETURNS)
def _(driver):
    def use(_, idle):
        graph = driver.graph(idle, lambda: [driver.tick(idle) for _ in range(50)])
        driver.do("graph_launch", graph, idle)
        driver.do("graph_exec_destroy", graph)

    return use


def graph_of_copies(driver, stream, count):
    """Return one with `count` rounds of each kind of copy, a fill and a kernel."""
    host, a, b = driver.pinned(MIB), driver.memory(MIB), driver.memory(MIB)

    def enqueue():
        for _ in range(count):
            driver.do("upload", a, host, 64, stream)
            driver.do("copy", b, a, 64, stream)
            driver.do("fill", b, 1, 16, stream)
            driver.tick(stream)
            assert driver.copy_2d(stream, a, b, 512, 100, 100) == 0
            driver.do("download", host, b, 64, stream)

    return lambda: driver.graph(stream, enqueue)


for _count in (1, 20):

    @hidden_wait(f"building a graph of {6 * _count} copies, fills and kernels", RETURNS)
    def _(driver, count=_count):
        build = graph_of_copies(driver, driver.streams[1], count)
        return lambda *_: build()

    @hidden_wait(f"the first launch of such a graph of {6 * _count} behind it", RETURNS)
    def _(driver, count=_count):
        graph = graph_of_copies(driver, driver.streams[1], count)()
        return lambda held, _: driver.do("graph_launch", graph, held)

    @hidden_wait(f"destroying such a graph of {6 * _count}", RETURNS)
    def _(driver, count=_count):
        graph = graph_of_copies(driver, idle := driver.streams[1], count)()
        driver.do("graph_launch", graph, idle)
        driver.drain(idle)
        return lambda *_: driver.do("graph_exec_destroy", graph)


def queue_depth(text, *, weight=1, safe=WINDOW + MAX_WEIGHT, assumed=999, only=None):
    """Register a function that returns what enqueues one task, which the engine gives `weight`."""

    def register(prepare):
        def measure(driver):
            stream, count, most = driver.streams[0], [0], 5000
            enqueue = prepare(driver, stream)
            enqueue()
            driver.drain(stream)

            def fill():
                while count[0] < most and shut:
                    enqueue()
                    count[0] += 1

            shut = True
            with threads(driver) as pool, driver.held(stream):
                filling, before = pool.submit(fill), -1
                while before != count[0]:
                    before = count[0]
                    ends(filling)
                shut = False
            filling.result()
            driver.drain(stream)
            return before

        def harmless(found):
            return found * weight >= safe

        fact(f"A stalled stream takes this many {text}", assumed, harmless=harmless, only=only)(
            measure
        )

    return register


def recorded(driver, stream, enqueue, flags=UNTIMED):
    event = driver.event(flags)
    return lambda: (enqueue(), driver.do("record", event, stream))


@queue_depth("launches")
def _(driver, stream):
    return lambda: driver.tick(stream)


@queue_depth("launches, each with a record", weight=2)
def _(driver, stream):
    return recorded(driver, stream, lambda: driver.tick(stream))


@queue_depth("launches, each with a blocking event's record", safe=0, assumed=56, only="cuda")
def _(driver, stream):
    return recorded(driver, stream, lambda: driver.tick(stream), SLEEPS | UNTIMED)


@queue_depth("launches of 4 KB of arguments, each with a record", weight=2)
def _(driver, stream):
    kernel = driver.kernel("struct Big { int a[1000]; }; __global__ void k(Big b) {}", "k")
    big = ctypes.create_string_buffer(4000)
    table = (c_void_p * 1)(ctypes.addressof(big))
    sizes = (1,) * 6
    return recorded(
        driver,
        stream,
        lambda big=big: driver.do("launch_kernel", kernel, *sizes, 0, stream, table, None),
    )


for _size in (64, 16 << 10, MIB):

    @queue_depth(f"uploads of {_size:,} bytes, each with a record", weight=2)
    def _(driver, stream, size=_size):
        ends = driver.memory(size), driver.pinned(size)
        return recorded(driver, stream, lambda: driver.do("upload", *ends, size, stream))


@queue_depth("rounds of an upload, a launch and a download, each with a record", weight=2)
def _(driver, stream):
    memory, host = driver.memory(MIB), driver.pinned(MIB)
    steps = itertools.cycle(
        [
            lambda: driver.do("upload", memory, host, MIB, stream),
            lambda: driver.tick(stream),
            lambda: driver.do("download", host, memory, MIB, stream),
        ]
    )
    return recorded(driver, stream, lambda: next(steps)())


@queue_depth("fills, each with a record", weight=2)
def _(driver, stream):
    return recorded(driver, stream, lambda: driver.do("fill", driver.scratch, 0, 64, stream))


@queue_depth("pitched copies")
def _(driver, stream):
    a, b = driver.memory(MIB), driver.memory(MIB)
    return lambda: driver.copy_2d(stream, a, b, 512, 100, 100)


for _size in (1, 100, 1000):

    @queue_depth(f"launches of a graph of {_size:,} kernels, each with a record", weight=2)
    def _(driver, stream, size=_size):
        graph = driver.graph(stream, lambda: [driver.tick(stream) for _ in range(size)])
        return recorded(driver, stream, lambda: driver.do("graph_launch", graph, stream))


for _count in (1, 20):

    @queue_depth(
        f"launches of a graph of {6 * _count} copies, fills and kernels", weight=6 * _count
    )
    def _(driver, stream, count=_count):
        graph = graph_of_copies(driver, stream, count)()
        return recorded(driver, stream, lambda: driver.do("graph_launch", graph, stream))


@queue_depth("launches, each with a wait for another stream and a record", weight=3)
def _(driver, stream):
    other, event = driver.streams[1], driver.event(UNTIMED)

    def enqueue():
        driver.tick(other)
        driver.do("record", event, other)
        driver.do("wait", stream, event, 0)
        driver.tick(stream)

    return recorded(driver, stream, enqueue)


def count_queues(names):
    """Stall one stream after another, until a new one cannot run."""
    if control := standin.rehearsed():
        control.set(hardware_queues=4 if control.vendor == "hip" else 8)
    driver = Driver(names, streams=40)
    events = [driver.event() for _ in driver.streams]
    with contextlib.ExitStack() as stack:
        for count, (stream, event) in enumerate(zip(driver.streams, events, strict=True)):
            driver.tick(stream)
            driver.do("record", event, stream)
            if not completes(driver, event):
                return count
            stack.enter_context(driver.held(stream))
            driver.tick(stream)
    return len(driver.streams)


for _vendor, _queues in ("cuda", 8), ("hip", 4):
    fact(
        f"On {_vendor}, this many stalled streams hold up the next",
        _queues, harmless=_queues.__lt__, only=_vendor, alone=True,
    )(count_queues)  # fmt: skip


@fact("The legacy stream holds up a blocking stream, and no other", [False, True])
def _(driver):
    streams = [driver.make("stream_create", 0), driver.streams[0]]
    events = [driver.event() for _ in streams]
    with driver.held(0):
        for stream, event in zip(streams, events, strict=True):
            driver.tick(stream)
            driver.do("record", event, stream)
        return [completes(driver, event) for event in events]


@fact("Launches of one graph on two streams run in turn", True, harmless=anything)
def _(driver):
    first, second = driver.streams[:2]
    graph, event = driver.graph(first, lambda: driver.tick(first)), driver.event()
    with driver.held(first):
        driver.do("graph_launch", graph, first)
        driver.do("graph_launch", graph, second)
        driver.do("record", event, second)
        return not completes(driver, event)


@fact("A host callback stalls its stream", True, harmless=anything, breach="callback")
def _(driver):
    libc, semaphore = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.sem_init(semaphore, 0, 0)
    stream = driver.streams[0]
    driver.call("callback", stream, libc.sem_wait, byref(semaphore))
    stalled = not completes(driver, driver.mark(stream))
    libc.sem_post(semaphore)
    driver.drain(stream)
    return stalled


@fact("An event's sync blocks a query of it on another thread", True, harmless=anything, only="hip")
def _(driver):
    with threads(driver) as pool, driver.held(driver.streams[0]):
        event = driver.mark(driver.streams[0])
        ends(pool.submit(driver.call, "sync", event))
        return not ends(pool.submit(driver.call, "query", event))


@fact("An event's sync lets other threads query it and launch", True, only="cuda")
def _(driver):
    stream = driver.streams[0]
    with threads(driver) as pool, driver.held(stream):
        event = driver.mark(stream)
        ends(pool.submit(driver.call, "sync", event))
        return ends(pool.submit(lambda: (driver.call("query", event), driver.tick(stream))))


def sync_spins(driver, flags):
    def cpu_seconds(event):
        start = time.thread_time()
        driver.call("sync", event)
        return time.thread_time() - start

    with threads(driver) as pool, driver.held(driver.streams[0]):
        used = pool.submit(cpu_seconds, driver.mark(driver.streams[0], flags))
        ends(used)
    return used.result() > patience() / 2


fact("A plain event's sync spins", True, harmless=anything, only="cuda", breach="spin")(
    lambda driver: sync_spins(driver, UNTIMED)
)
fact("A blocking event's sync spins", False, only="cuda")(
    lambda driver: sync_spins(driver, SLEEPS | UNTIMED)
)


@fact("Two copies take as long as this many: one each way, and both up", [1, 2], harmless=anything)
def _(driver):
    size, streams = 128 * MIB, driver.streams[:2]
    places = [(driver.memory(size), driver.pinned(size)) for _ in streams]

    def seconds(*directions):
        start = time.perf_counter()
        for direction, stream, (memory, host) in zip(directions, streams, places, strict=False):
            ends = (memory, host) if direction == "upload" else (host, memory)
            driver.do(direction, *ends, size, stream)
        for stream in streams:
            driver.drain(stream)
        return time.perf_counter() - start

    if control := standin.rehearsed():
        control.set(mode="timed", move_bytes=0, bandwidth=2e9)
    try:
        cases = ["upload"], ["upload", "download"], ["upload", "upload"]
        one, *two = [min(seconds(*case) for _ in range(3)) for case in cases]
    finally:
        if control:
            control.set(mode="async", move_bytes=1)
    return [round(each / one) for each in two]
