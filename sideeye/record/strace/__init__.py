"""A second recorder, built on strace, and its comparison with the supervisor."""
