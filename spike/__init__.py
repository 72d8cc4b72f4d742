"""What runs against the real world: targets, benchmarks, real filesystems, fuzzers, the soak."""
