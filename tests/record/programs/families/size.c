#include "../common.h"

int main(void)
{
    truncate("state/old", 5);                     //= truncate old: Resize
    truncate("state/none", 5);                    //= truncate none ENOENT
    int fd = open("state/old", O_RDWR);           //= open old
    ftruncate(fd, 9000);                          //= truncate old: Resize
    fallocate(fd, 0, 0, 20000);                   //= fallocate old: Resize Reserve
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1, 2); //= fallocate old: Punch
}
