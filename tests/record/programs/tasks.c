#include "common.h"
#include <sys/prctl.h>
#include <sys/resource.h>

/* Threads, children and signals at their most awkward. argv[1] picks the scene. */

static int fd, ends[2];
static volatile int finished, caught;

static void *append_lines(void *name)
{
    for (int i = 0; i < 100; i++)
        CHECK(write(fd, name, strlen(name)) > 0);
    return NULL;
}

static void *make_directories(void *unused)
{
    char path[64];
    for (int i = 0; i < 150; i++) {
        sprintf(path, "state/%d", i);
        mkdir(path, 0700);
        strcat(path, "/f");
        int file = open(path, CREATE | O_APPEND, 0600);
        CHECK(write(file, "x", 1) == 1);
        close(file);
    }
    return unused;
}

static void *seek_about(void *unused)
{
    for (long i = 0;; i++, finished = 1)
        lseek(fd, i % 500 * 100, SEEK_SET), sched_yield();
    return unused;
}

static void *splice_from_pipe(void *unused)
{
    CHECK(splice(ends[0], NULL, fd, NULL, 5, 0) == 5);
    return unused;
}

static void *write_for_ever(void *unused)
{
    struct iovec part = {"x", 1};
    for (;; finished = 1)
        writev(fd, &part, 1);
    return unused;
}

static void *execute(void *unused)
{
    while (!finished) {}
    execlp("sh", "sh", "-c", "echo > state/after", NULL);
    return unused;
}

static void *outlive_leader(void *unused)
{
    pthread_join((pthread_t)unused, NULL);
    CHECK(write(open("state/late", CREATE, 0600), "x", 1) == 1);
    return NULL;
}

static void count(int signal)
{
    caught += signal == SIGUSR1 || signal == SIGXFSZ;
}

static pthread_t start(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, function, argument) == 0);
    return thread;
}

static void run_four(void *(*function)(void *))
{
    char *names[] = {"a\n", "bb\n", "ccc\n", "dddd\n"};
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        threads[i] = start(function, names[i]);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

static void stop_and_continue(void)
{
    int status, child = fork();
    if (!child) {
        raise(SIGSTOP);
        _exit(mkdir("state/child", 0700));
    }
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    usleep(50000);
    mkdir("state/parent", 0700);
    kill(child, SIGCONT);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    raise(SIGUSR1);
    CHECK(caught == 1);
}

#define SCENE(name) (!strcmp(argv[1], name))

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    fd = open("state/log", CREATE, 0600);
    signal(SIGUSR1, count);
    signal(SIGXFSZ, count);
    if (SCENE("writers")) {
        run_four(append_lines);
    } else if (SCENE("directories")) {
        run_four(make_directories);
    } else if (SCENE("seeker")) {
        start(seek_about, NULL);
        while (!finished) {}
        for (int i = 0; i < 300; i++)
            CHECK(writev(fd, &(struct iovec){&i, 2}, 1) == 2);
    } else if (SCENE("splice")) {
        pipe(ends);
        pthread_t thread = start(splice_from_pipe, NULL);
        usleep(50000);
        mkdir("state/first", 0700);
        write(ends[1], "piped", 5);
        pthread_join(thread, NULL);
    } else if (SCENE("exit")) {
        for (int i = 0; i < 3; i++)
            start(write_for_ever, NULL);
        while (!finished) {}
    } else if (SCENE("exec")) {
        start(execute, NULL);
        write_for_ever(NULL);
    } else if (SCENE("leaderless")) {
        start(outlive_leader, (void *)pthread_self());
        pthread_exit(NULL);
    } else if (SCENE("vfork")) {
        if (!vfork())
            _exit(mkdir("state/child", 0700));
    } else if (SCENE("signals")) {
        stop_and_continue();
    } else if (SCENE("undumpable")) {
        CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
        append_lines("secret\n");
    } else if (SCENE("size-limit")) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){3, 3});
        CHECK(write(fd, "12345", 5) == 3 && write(fd, "45", 2) < 0 && caught == 1);
    } else {
        return 2;
    }
}
