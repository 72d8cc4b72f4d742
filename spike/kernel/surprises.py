"""Programs with outcomes that plainer rules would forbid. Each is the reason for a rule."""

from spike.kernel.steps import Program

SURPRISES = tuple(
    Program("mkdir d; mkdir e; put f 100; put g 8192; put d/f 5000", steps)
    for steps in (
        # btrfs logs the whole inode for the sync of a range.
        "symlink e/g; put g 8192; dsync g 4096 4096",
        # It logs the inodes of a synced directory's new entries, and new directories in depth.
        "put e/f 100; rename e/f d/h; put d/f 5000; chmod d/h 640; fsync d",
        "put f 1; mkdir e/h; link f d/h; put e/h/f 1; fsync e",
        "rename g d/h; put d/g 5000; fsync d; link d/g e/g",
        # It can lose a synced new file together with what replaced it.
        "put d/g 100; fsync d/g; rename f d/g",
        # It takes the size from memory whenever any write finishes.
        "put f 4096; append f 5000",
        # xfs writes the zeros after a new end of file like other data.
        "truncate g 50; dsync g 12288 100",
        "truncate d/f 50; flush d/f 0 1",
        # It records a size at the end of the block that it wrote back.
        "write f 6000 5000; dsync f 0 1",
        # ext4 does not write the inode for the sync of a block that is already on disk.
        "write f 12288 1; dsync f 50 100",
        "rename g f; append f 4096; dsync f 0 8192",
        # Any close uses up its allocation on close, a reader's too.
        "truncate f 0; fdatasync f; write f 12288 4096; put e/f 5000",
    )
)

KNOWN_GAPS = {
    # A synced file is truncated and rewritten, and then only a name of it is logged. It comes
    # back with its old bytes, cut at its new size.
    (
        "btrfs",
        "put e/g 100; dsync e/g 4096 100; write d/f 6000 8192; put e/g 1; rename e/g g; mkdir e/g",
    ),
    ("btrfs", "fsync d/f; rename d/f f; put f 4096; write f 4096 100; fsync .; chmod f 600"),
    # A synced file replaces another and moves on. Only its last name is logged: the other is back.
    (
        "btrfs",
        "unlink g; fdatasync d/f; dsync f 4096 8192; rename f d/f; rename d/f h; rename h e/g",
    ),
    # The directory of a synced file is logged too, so its names overtake those of others. The
    # posix model allows these.
    ("btrfs", "unlink d/f; flush g 4096 5000; unlink f; link g h; fdatasync g; fsync e"),
    ("btrfs", "dsync d/f 4096 4096; mkdir e/f; fsync f; link g d/h; rename d/f h; put d/h 4096"),
    (
        "btrfs",
        "dsync g 4096 4096; link g d/h; rename d/f e/g; truncate g 12288; rename e h; "
        "flush d/h 12288 5000",
    ),
}
"""Random programs whose real outcome the rules still forbid. They are reported, but do not fail."""
