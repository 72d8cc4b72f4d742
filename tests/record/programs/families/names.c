#include "../common.h"
#include <sys/socket.h>
#include <sys/un.h>

int main(void)
{
    struct sockaddr_un address = {AF_UNIX, "socket"};
    mkdir("state", 0700);                         //= mkdir . EEXIST
    rmdir("state");                               //= rmdir . ENOTEMPTY
    chdir("state");
    mkdir("d/", 0700);                            //= mkdir d: Create Link
    link("old", "d/hard");                        //= link old d/hard: Link
    symlink("d", "soft");                         //= symlink soft: Create Link
    rename("soft/hard", "d/moved");               //= rename d/hard d/moved: Rename
    rename("old", "d/moved");                     //= rename old d/moved
    renameat2(AT_FDCWD, "old", AT_FDCWD, "soft", RENAME_NOREPLACE); //= rename old soft EEXIST
    renameat2(AT_FDCWD, "old", AT_FDCWD, "d", RENAME_EXCHANGE);     //= exchange old d: Exchange
    unlink("old/moved");                          //= unlink old/moved: Unlink
    unlinkat(AT_FDCWD, "old", AT_REMOVEDIR);      //= rmdir old: Unlink
    unlink("soft");                               //= unlink soft: Unlink
    mkfifo("fifo", 0600);                         //= mknod fifo: Create Link
    write(open("fifo", O_RDWR), "x", 1);
    bind(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address); //= bind socket: Create Link
}
