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
        # The same for a name of a file that has others, or that only the log knows.
        "link d/f d/g; fdatasync d/f; rename f d/f",
        "fsync .; rename g h; rename d/f h",
        "rename g e/f; fsync e; rename d/f e/f",
        # The sync of an unchanged file does not log it, so that does not prevent this.
        "put d/g 1; fsync d/g; fsync g; rename g d/g",
        # A logged file's new name takes along the directory that it began in.
        "dsync d/f 0 1; put f 8192; put d/h 4096; link d/f e/g",
        "rename g d/g; dsync d/f 0 1; rename d/f e/f",
        "unlink d/f; unlink f; link g h; fdatasync g; fsync e",
        "dsync d/f 4096 4096; mkdir e/f; fsync f; link g d/h; rename d/f h; put d/h 4096",
        "dsync g 4096 4096; link g d/h; rename d/f e/g; truncate g 12288; rename e h",
        # A file that leaves a logged directory is logged from then on.
        "fsync d; link d/f e/g; unlink f; rename d/f e/f; rename e/f g",
        "truncate g 0; unlink f; fsync d; rename d/f f",
        # Only a file's last names are logged, so one that it displaced on the way is back.
        "put h 1; fsync h; rename h g; rename g e/g",
        "put h 1; fsync h; rename h g; unlink g",
        "unlink g; put g 100; rename g h; fsync h",
        "rename f g; link g d/g; unlink g; fsync d; unlink d/g",
        "link d/f h; rename g e/f; dsync h 6000 100; put g 100; fsync g; rename g f",
        # A name can go to a logged file without the stay of one that passed through it.
        "create d/g; rename d/g e/h; put d/g 1; fdatasync d/g",
        "fdatasync f; rename f d/h; rename d/h d/f; put e/g 1; link e/g d/h; fsync e/g",
        "rename d/f e/g; rename e/g f; rename g f; fdatasync f",
        # A file that is logged for its name has its old bytes, cut at its new size.
        "rename g h; put h 4096; fsync .",
        "put e/g 100; fsync e/g; put e/g 1; rename e/g g",
        "fsync d/f; rename d/f f; put f 4096; write f 4096 100; fsync .",
        # It commits a truncation before the zeros in the last block, unless the file is tiny.
        "truncate d/f 50; truncate d/f 6000",
        "truncate g 50; write g 12288 100; flush g 12288 100",
        # It takes the size from memory whenever any write finishes.
        "put f 4096; append f 5000",
        "append g 8192; write g 0 100; flush g 0 4096",
        "write g 12288 4096; write g 0 8192; append g 5000; flush g 50 100",
        "truncate f 12288; write f 6000 8192; flush f 0 4096",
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
