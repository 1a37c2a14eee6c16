"""Metal's faults as wgpu 29 passes them on, planted between our code and wgpu's C functions."""

import itertools


class Metal:
    """Stands for wgpu's library. One thread at a time encodes."""

    def __init__(self, monkeypatch, gpu):
        from streamsched._backends.webgpu import driver

        #: A launch with more threads in a block is skipped, if `THREADS` sets their number.
        self.max_threads = 1024
        self.clock_runs = True
        #: The timestamps that have come out right.
        self.resolved = 0
        self._lib = driver.lib
        self._threads, self._pipeline = {}, None
        #: Command buffers are numbered from the latest `stop`.
        self._numbers, self._number, self._doomed = itertools.count(), None, None
        self._has_stopped = False
        #: The encoders that take timestamps, and whether a submit that does may still be running.
        self._samplers, self._sampling = set(), False

        build, write, submit = gpu.build, gpu.write, gpu.submit

        def noting_build(recipe):
            pipeline = build(recipe)
            self._threads[pipeline.handle._internal] = dict(recipe.overrides).get("THREADS", 1)
            return pipeline

        def stoppable_write(*args):
            if not self._is_stopped("writes"):
                write(*args)

        def noting_submit(encoder):
            self._sampling |= encoder._handle in self._samplers
            self._samplers.discard(encoder._handle)
            return submit(encoder)

        monkeypatch.setattr(driver, "lib", self)
        monkeypatch.setattr(gpu, "drops_work", True)
        monkeypatch.setattr(gpu, "build", noting_build)
        monkeypatch.setattr(gpu, "write", stoppable_write)
        monkeypatch.setattr(gpu, "submit", noting_submit)

    def stop(self, command_buffer):
        """Lose one of the next submit's: "writes", or one of its passes and runs of copies."""
        self._numbers, self._doomed = itertools.count(), command_buffer
        self._number = next(self._numbers)

    def _is_stopped(self, command_buffer):
        is_stopped = self._doomed is not None and command_buffer == self._doomed
        self._has_stopped |= is_stopped
        return is_stopped

    def __getattr__(self, name):
        return getattr(self._lib, name)

    def wgpuCommandEncoderBeginComputePass(self, encoder, descriptor):
        self._number = next(self._numbers)
        if descriptor:
            self._samplers.add(encoder)
        return self._lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)

    def wgpuComputePassEncoderEnd(self, handle):
        self._number = next(self._numbers)
        self._lib.wgpuComputePassEncoderEnd(handle)

    def wgpuComputePassEncoderSetPipeline(self, handle, pipeline):
        self._pipeline = pipeline
        self._lib.wgpuComputePassEncoderSetPipeline(handle, pipeline)

    def wgpuComputePassEncoderDispatchWorkgroups(self, *args):
        fits = self._threads.get(self._pipeline, 1) <= self.max_threads
        if fits and not self._is_stopped(self._number):
            self._lib.wgpuComputePassEncoderDispatchWorkgroups(*args)

    def wgpuCommandEncoderCopyBufferToBuffer(self, *args):
        if not self._is_stopped(self._number):
            self._lib.wgpuCommandEncoderCopyBufferToBuffer(*args)

    def wgpuCommandEncoderResolveQuerySet(self, encoder, queries, first, count, *target):
        if self.clock_runs and not self._sampling and encoder not in self._samplers:
            self.resolved += count
            self._lib.wgpuCommandEncoderResolveQuerySet(encoder, queries, first, count, *target)

    def wgpuDevicePoll(self, device, blocks, submit):
        assert not (blocks and self._has_stopped), "this wait would never return"
        is_idle = self._lib.wgpuDevicePoll(device, blocks, submit)
        self._sampling &= not is_idle
        return is_idle
