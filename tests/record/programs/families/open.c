#include "../common.h"
#include <linux/openat2.h>

int main(void)
{
    struct open_how reading = {.flags = O_RDONLY}, creating = {.flags = CREATE, .mode = 0600};
    int state = open("state", O_RDONLY);
    open("state/old", O_RDONLY);
    open("state/old", O_PATH | O_WRONLY);
    open("outside", CREATE, 0600);
    open("state/old", O_WRONLY);                  //= open old
    open("state/old", O_RDONLY | O_TRUNC);        //= open old: Resize
    open("state/new", CREATE | O_TRUNC, 0600);    //= open new: Create Link
    open("state/new", CREATE | O_EXCL, 0600);     //= open new EEXIST
    open("state/no/such", CREATE, 0600);          //= open no/such ENOENT
    creat("state/../state//creat", 0600);         //= open creat: Create Link
    openat(state, "at", CREATE, 0600);            //= open at: Create Link
    syscall(__NR_openat2, state, "old", &reading, sizeof reading);
    syscall(__NR_openat2, state, "two", &creating, sizeof creating); //= open two: Create Link
    symlink("state/through", "dangling");
    open("dangling", CREATE, 0600);               //= open through: Create Link
    open("/proc/self/cwd/state/proc", CREATE, 0600); //= open proc: Create Link
    dup2(open("state/new", O_RDONLY), 1);
    open("/dev/stdout", O_WRONLY | O_TRUNC);      //= open new: Resize
    open((char *)1, CREATE, 0600);
}
