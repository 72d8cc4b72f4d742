#include "../common.h"
#include <sys/time.h>
#include <sys/xattr.h>

int main(void)
{
    int fd = open("state/old", O_RDONLY);
    chmod("state/old", 0640);                     //= chmod old: SetAttributes
    fchmod(fd, 04700);                            //= chmod old: SetAttributes
    chmod("state", 0750);                         //= chmod .: SetAttributes
    symlink("old", "state/soft");                 //= symlink soft: Create Link
    chown("state/soft", -1, getgid());            //= chown old: SetAttributes
    lchown("state/soft", -1, getgid());           //= chown soft: SetAttributes
    fchownat(fd, "", -1, -1, AT_EMPTY_PATH);      //= chown old: SetAttributes
    setxattr("state/soft", "user.a", "1", 1, 0);  //= xattr old: SetAttributes
    fsetxattr(fd, "user.b", "", 0, 0);            //= xattr old: SetAttributes
    removexattr("state/old", "user.a");           //= xattr old: SetAttributes
    fremovexattr(fd, "user.a");                   //= xattr old ENODATA
    futimens(fd, NULL);                           //= utime old: SetTimes
    futimens(fd, (struct timespec[]){{0, UTIME_OMIT}, {5, 6}}); //= utime old: SetTimes
    lutimes("state/soft", NULL);                  //= utime soft: SetTimes
}
