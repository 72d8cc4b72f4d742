#include "../common.h"

int main(void)
{
    mkdir("d", 0700);
    mkdir("d/e", 0700);
    int fd = open("d/e/f", CREATE, 0600);
    pwrite(fd, "sparse", 6, 1 << 20);
    renameat2(AT_FDCWD, "d", AT_FDCWD, "state", RENAME_NOREPLACE); //= rename TOP/d . EEXIST
    rename("d", "state/d"); //= rename TOP/d d: Create Create Create Punch Write SetTimes Link SetTimes Link SetTimes Link
    write(fd, "in", 2);                           //= write d/e/f: Write
    rename("state/d", "state/c");                 //= rename d c: Rename
    write(fd, "in", 2);                           //= write c/e/f: Write
    rename("state/c/e", "e");                     //= rename c/e TOP/e: Unlink
    write(fd, "out", 3);
    mkdir("e/outside", 0700);
    rename("e/f", "state/old");                   //= rename TOP/e/f old: Create Write Punch Write SetTimes Link
    write(fd, "back", 4);                         //= write old: Write
    mknod("other", S_IFREG | 0600, 0);
    renameat2(AT_FDCWD, "state/old", AT_FDCWD, "other", RENAME_EXCHANGE); //= exchange old TOP/other: Create Link
    write(fd, "out", 3);
    link("other", "state/linked");                //= link TOP/other linked: Create Write Punch Write SetTimes Link
    write(fd, "in", 2);                           //= write linked: Write
}
