/* Runs a script from random_calls.py: one call a line, as a word and up to five arguments.
 * Descriptors and mappings live in numbered slots. A call that fails is part of the script. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { SLOTS = 8, MAP_SIZE = 1 << 16 };

static int fds[SLOTS] = {-1, -1, -1, -1, -1, -1, -1, -1};
static char *maps[SLOTS];
static char word[6][256], data[1 << 18];

#define IS(name) (!strcmp(word[0], name))
#define N(i) atol(word[i])
#define FD(i) fds[N(i)]

static char *fill(long length, long seed)
{
    for (long i = 0; i < length; i++)
        data[i] = (char)('a' + (seed + i * (seed % 7 + 1)) % 26);
    return data;
}

static void close_slot(long slot)
{
    if (maps[slot])
        munmap(maps[slot], MAP_SIZE);
    close(fds[slot]);
    maps[slot] = NULL;
    fds[slot] = -1;
}

/* Only within the file: a store past its last page raises SIGBUS. */
static void store(long slot, long offset, long length, long seed)
{
    struct stat status;
    if (!maps[slot]) {
        char *map = mmap(NULL, MAP_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fds[slot], 0);
        maps[slot] = map == MAP_FAILED ? NULL : map;
    }
    if (!maps[slot] || fstat(fds[slot], &status) < 0 || !status.st_size)
        return;
    long size = status.st_size < MAP_SIZE ? status.st_size : MAP_SIZE;
    offset %= size;
    memcpy(maps[slot] + offset, fill(length, seed), length < size - offset ? length : size - offset);
}

static void write_vectors(int fd, long offset, long length, long seed)
{
    char *bytes = fill(length, seed);
    struct iovec parts[] = {{bytes, length / 3}, {bytes, 0}, {bytes + length / 3, length - length / 3}};
    offset < 0 ? writev(fd, parts, 3) : pwritev(fd, parts, 3, offset);
}

static void copy(int to, const char *path, long length, long how)
{
    int from = open(path, O_RDONLY | O_NONBLOCK);
    off_t offset = how;
    if (how == 0)
        sendfile(to, from, NULL, length);
    else
        copy_file_range(from, NULL, to, how == 1 ? NULL : &offset, length, 0);
    close(from);
}

static void link_descriptor(int fd, const char *path)
{
    char source[32];
    sprintf(source, "/proc/self/fd/%d", fd);
    if (fd >= 0)
        linkat(AT_FDCWD, source, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

static void run_line(void)
{
    struct timespec times[] = {{N(2), 1}, {N(2), 2}};
    if (IS("open")) close_slot(N(1)), FD(1) = open(word[2], N(3) | O_NONBLOCK, N(4));
    else if (IS("close")) close_slot(N(1));
    else if (IS("seek")) lseek(FD(1), N(2), SEEK_SET);
    else if (IS("write")) write(FD(1), fill(N(2), N(3)), N(2));
    else if (IS("pwrite")) pwrite(FD(1), fill(N(3), N(4)), N(3), N(2));
    else if (IS("writev")) write_vectors(FD(1), N(2), N(3), N(4));
    else if (IS("copy")) copy(FD(1), word[2], N(3), N(4));
    else if (IS("ftruncate")) ftruncate(FD(1), N(2));
    else if (IS("truncate")) truncate(word[1], N(2));
    else if (IS("fallocate")) fallocate(FD(1), N(2), N(3), N(4));
    else if (IS("fsync")) fsync(FD(1));
    else if (IS("fdatasync")) fdatasync(FD(1));
    else if (IS("mkdir")) mkdir(word[1], 0755);
    else if (IS("rmdir")) rmdir(word[1]);
    else if (IS("unlink")) unlink(word[1]);
    else if (IS("rename")) rename(word[1], word[2]);
    else if (IS("exchange")) renameat2(AT_FDCWD, word[1], AT_FDCWD, word[2], RENAME_EXCHANGE);
    else if (IS("link")) link(word[1], word[2]);
    else if (IS("linkfd")) link_descriptor(FD(1), word[2]);
    else if (IS("symlink")) symlink(word[1], word[2]);
    else if (IS("mkfifo")) mkfifo(word[1], 0644);
    else if (IS("chmod")) chmod(word[1], N(2));
    else if (IS("utime")) utimensat(AT_FDCWD, word[1], times, 0);
    else if (IS("setxattr")) setxattr(word[1], word[2], fill(N(3), N(3)), N(3), 0);
    else if (IS("removexattr")) removexattr(word[1], word[2]);
    else if (IS("store")) store(N(1), N(2), N(3), N(4));
    else if (IS("msync")) msync(maps[N(1)], maps[N(1)] ? MAP_SIZE : 0, MS_SYNC);
    else if (IS("print")) dprintf(1, "%s\n", word[1]);
    else exit(2);
}

int main(int argc, char **argv)
{
    char line[1024];
    FILE *script = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!script)
        return 2;
    while (fgets(line, sizeof line, script)) {
        memset(word, 0, sizeof word);
        sscanf(line, "%255s %255s %255s %255s %255s %255s", word[0], word[1], word[2], word[3],
               word[4], word[5]);
        run_line();
    }
    return 0;
}
