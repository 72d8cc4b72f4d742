#include "../common.h"
#include <sys/sendfile.h>

int main(void)
{
    int ends[2], from = open("state/old", O_RDONLY);
    off_t offset = 20;
    int to = open("state/new", O_WRONLY | O_CREAT, 0200); //= open new: Create Link
    sendfile(to, from, NULL, 3);                      //= write new: Write
    copy_file_range(from, NULL, to, NULL, 3, 0);      //= write new: Write
    copy_file_range(from, NULL, to, &offset, 99, 0);  //= write new: Write
    copy_file_range(from, NULL, to, NULL, 99, 0);     //= write new
    pipe(ends);
    write(ends[1], "piped", 5);
    splice(ends[0], NULL, to, NULL, 5, 0);            //= write new: Write
    sendfile(open("outside", CREATE, 0600), from, &(off_t){0}, 5);
}
