#include "../common.h"

int main(void)
{
    char path[32];
    int fd = open("state/gone", CREATE, 0600);    //= open gone: Create Link
    unlink("state/gone");                         //= unlink gone: Unlink
    write(fd, "x", 1);                            //= write gone: Write
    mknod("state/gone", S_IFREG | 0600, 0);       //= mknod gone: Create Link
    ftruncate(fd, 0);                             //= truncate gone: Resize
    close(fd);

    /* These get the number of the inode that was just freed, on ext4. */
    fd = open("outside", CREATE, 0600);
    unlink("outside");
    write(fd, "not in the state", 16);
    close(fd);
    write(open(".", O_TMPFILE | O_RDWR, 0600), "nor this", 8);

    fd = open("state", O_TMPFILE | O_RDWR, 0600); //= open (unnamed): Create
    write(fd, "x", 1);                            //= write (unnamed): Write
    sprintf(path, "/proc/self/fd/%d", fd);
    linkat(AT_FDCWD, path, AT_FDCWD, "state/named", AT_SYMLINK_FOLLOW); //= link (unnamed) named: Link
    write(fd, "y", 1);                            //= write named: Write

    link("state/old", "alias");                   //= link old TOP/alias
    fd = open("alias", O_WRONLY);                 //= open old
    write(fd, "z", 1);                            //= write old: Write
    unlink("state/old");                          //= unlink old: Unlink
    write(fd, "outside now", 11);
}
