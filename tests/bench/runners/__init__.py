"""A runner is a module with `version()`, and `prepare(entry, inputs, threads)` to give a Job."""

import statistics
import time


class RefusedError(Exception):
    """The runner cannot do this workload."""


class Job:
    """A workload that is ready to run."""

    def run(self):
        raise NotImplementedError

    def outputs(self):
        """What one run gives, as NumPy arrays by name."""
        raise NotImplementedError

    def facts(self):
        return {}

    def compile_ms(self):
        """Compiles again from empty caches."""
        raise RefusedError("its compile time is not measured")

    def median_ms(self, seconds):
        def sample(repeats):
            start = time.perf_counter()
            for _ in range(repeats):
                self.run()
            return (time.perf_counter() - start) / repeats

        first = sample(1)
        # A short run is repeated within a sample, and its first, cold run is not counted.
        repeats = max(1, int(1e-4 / min(first, sample(1)))) if first < 1e-2 else 1
        samples = [first] if first > seconds / 3 else []
        while sum(samples) * repeats < seconds:
            samples.append(sample(repeats))
        return 1e3 * statistics.median(samples)
