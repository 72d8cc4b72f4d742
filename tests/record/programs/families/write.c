#include "../common.h"

int main(void)
{
    static char large[3 << 19];
    struct iovec parts[] = {{"ab", 2}, {"", 0}, {"cd", 2}};
    int fd = open("state/old", O_RDWR);           //= open old
    write(fd, "x", 1);                            //= write old: Write
    write(fd, "", 0);                             //= write old
    syscall(SYS_write, fd, 1, 5);                 //= write old EFAULT
    write(open("state/old", O_RDONLY), "x", 1);   //= write old EBADF
    pwrite(fd, "far", 3, 100000);                 //= write old: Write
    writev(fd, parts, 3);                         //= write old: Write Write
    pwritev(fd, parts, 1, 7);                     //= write old: Write
    pwritev2(fd, parts, 1, -1, RWF_DSYNC);        //= write old: Write Sync
    pwritev2(fd, parts, 1, 0, RWF_APPEND);        //= write old: Write
    fd = open("state/old", O_WRONLY | O_APPEND);  //= open old
    pwrite(fd, "appends", 7, 0);                  //= write old: Write
    write(fd, memset(large, 'l', sizeof large), sizeof large); //= write old: Write Write
    close(fd);
    fd = open("state/old", O_WRONLY | O_SYNC);    //= open old: Close
    write(dup(fd), "s", 1);                       //= write old: Write Sync
}
