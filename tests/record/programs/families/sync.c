#include "../common.h"

int main(void)
{
    int fd = open("state/old", O_RDONLY);
    fsync(fd);                                    //= fsync old: Sync
    fdatasync(fd);                                //= fsync old: Sync
    fsync(open("state", O_RDONLY));               //= fsync .: Sync
    fsync(open(".", O_RDONLY));
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE); //= sync old
    syncfs(open("/proc", O_RDONLY));
    syncfs(open(".", O_RDONLY));                  //= sync .: Sync
    sync();                                       //= sync .: Sync
}
