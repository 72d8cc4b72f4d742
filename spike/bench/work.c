/* The operations and checks that the benchmarks run, in the state or beside it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static char line[64];

static int append(long count)
{
	int fd = open("data", O_WRONLY | O_APPEND);
	for (long n = 0; n < count; n++) {
		snprintf(line, sizeof line, "%062ld\n", n);
		if (write(fd, line, sizeof line) != sizeof line)
			return 1;
	}
	return 0;
}

/* Five calls: open, two writes, fsync, rename. */
static int replace(void)
{
	int fd = open("draft", O_WRONLY | O_CREAT | O_TRUNC, 0644);
	return write(fd, "ne", 2) != 2 || write(fd, "w\n", 2) != 2 || fsync(fd) ||
	       rename("draft", "data");
}

static const char *numbered(const char *prefix, long n)
{
	snprintf(line, sizeof line, "%s%ld", prefix, n);
	return line;
}

static int put(const char *path, int bytes, int synced)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
	return (bytes && write(fd, "new\n", bytes) != bytes) || (synced && fsync(fd)) || close(fd);
}

/* Each file by way of a synced draft, but for one that is synced too late. */
static int replace_each(long count)
{
	char draft[64];
	for (long n = 0; n < count; n++) {
		int wrong = n == count * 9 / 10;
		strcpy(draft, numbered("tmp", n));
		if (put(draft, 4, !wrong) || rename(draft, numbered("f", n)) ||
		    (wrong && fsync(open(line, O_RDONLY))))
			return 1;
	}
	return fsync(open(".", O_RDONLY));
}

/* Many new names, and then one change that the file rules can judge. */
static int add_names(const char *how, long count)
{
	char staged[64];
	for (long n = 0; n < count; n++) {
		strcpy(staged, numbered("../staged", n));
		const char *name = numbered("f", n);
		if (!strcmp(how, "link")       ? link("data", name)
		    : !strcmp(how, "move-in") ? put(staged, 4, 0) || rename(staged, name)
					       : put(name, strcmp(how, "write") ? 0 : 4, 0))
			return 1;
	}
	return replace();
}

static double cpu_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static int check(long burn_ms)
{
	while (cpu_ms() < burn_ms)
		;
	return read(open("data", O_RDONLY), line, 3) != 3 || memcmp(line, "old", 3);
}

int main(int argc, char **argv)
{
	long number = argc > 2 ? atol(argv[2]) : 0;
	if (argc < 2 || chdir(getenv("SIDEEYE_STATE_DIR")))
		return 2;
	/* `append COUNT MS` burns that much CPU first. */
	if (argc > 3 && check(atol(argv[3])))
		return 1;
	if (!strcmp(argv[1], "append"))
		return append(number);
	if (!strcmp(argv[1], "replace-each"))
		return replace_each(number);
	if (!strcmp(argv[1], "add"))
		return argc < 4 || add_names(argv[3], number);
	return strcmp(argv[1], "replace") ? check(number) : replace();
}
