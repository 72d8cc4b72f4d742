/* The flags and modes whose meaning the supervisor knows. A newer kernel may give any other bit an
 * effect that no record describes, so a call that succeeds with one is refused. */
#include "supervisor.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/xattr.h>

enum {
    KNOWN_AT = AT_SYMLINK_NOFOLLOW | AT_SYMLINK_FOLLOW | AT_EMPTY_PATH,
    /* From RESOLVE_NO_XDEV to RESOLVE_CACHED. */
    KNOWN_RESOLVE = 0x3f,
    /* From RWF_HIPRI to RWF_NOSIGNAL. */
    KNOWN_WRITE = 0x1ff,
    /* From SPLICE_F_MOVE to SPLICE_F_GIFT. */
    KNOWN_SPLICE = 0xf,
    KNOWN_XATTR = XATTR_CREATE | XATTR_REPLACE,
};
/* It only makes an open of anything else fail. */
static const uint64_t OPEN_ONLY_REGULAR = 1ULL << 32;
/* MAP_SYNC is left out: it makes stores durable without a call. The top bits give a page size. */
#define KNOWN_MAP \
    (MAP_SHARED | MAP_PRIVATE | MAP_FIXED | MAP_FIXED_NOREPLACE | 0xc0 /* x86's address hints */ \
     | MAP_DENYWRITE | MAP_EXECUTABLE | MAP_LOCKED | MAP_NORESERVE | MAP_POPULATE | MAP_NONBLOCK \
     | MAP_STACK | MAP_HUGETLB | 0xfc000000)

static const struct {
    const char *call;
    int argument;
    uint32_t known;
} flag_arguments[] = {
    {"pwritev2", 6, KNOWN_WRITE},
    {"splice", 6, KNOWN_SPLICE},
    {"copy_file_range", 6, 0},
    {"fallocate", 2,
     FALLOC_FL_KEEP_SIZE | FALLOC_FL_UNSHARE_RANGE | FALLOCATE_ZEROES | FALLOCATE_SHIFTS},
    {"sync_file_range", 4,
     SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER},
    {"msync", 3, MS_ASYNC | MS_INVALIDATE | MS_SYNC},
    {"mmap", 4, KNOWN_MAP},
    {"renameat2", 5, RENAME_NOREPLACE | RENAME_EXCHANGE | RENAME_WHITEOUT},
    {"unlinkat", 3, AT_REMOVEDIR},
    {"setxattr", 5, KNOWN_XATTR},
    {"lsetxattr", 5, KNOWN_XATTR},
    {"fsetxattr", 5, KNOWN_XATTR},
};

static uint64_t unknown_flags(const struct call *call)
{
    enum action action = call->row->action;
    if (is_open(action))
        return call->flags & ~(KNOWN_OPEN_FLAGS | OPEN_ONLY_REGULAR);
    for (size_t i = 0; action != WRITE && i < COUNT(flag_arguments); i++) {
        if (!strcmp(flag_arguments[i].call, call->row->name))
            return (uint32_t)argument(call, flag_arguments[i].argument) & ~flag_arguments[i].known;
    }
    return (uint32_t)argument(call, call->row->at_flags) & ~(uint32_t)KNOWN_AT;
}

bool has_unknown_flags(const struct call *call)
{
    return unknown_flags(call) || (call->resolve & ~(uint64_t)KNOWN_RESOLVE);
}

/* openat2 and setxattrat take a struct that a later kernel may lengthen. An older one fails the call
 * unless the rest is zero. Returns the first word that sets something unknown. */
static uint64_t unknown_in_struct(const struct task *task)
{
    enum { OPEN_HOW_WORDS = 3, XATTR_ARGS_WORDS = 2, STRUCT_BYTES_MAX = 4096 };
    const struct call *call = &task->call;
    bool opens = call->row->action == OPEN_HOW;
    if (!opens && strcmp(call->row->name, "setxattrat"))
        return 0;
    uint64_t words[STRUCT_BYTES_MAX / 8] = {0};
    size_t size = LESSER(call->args[opens ? 3 : 5], sizeof words);
    if (!read_memory(task, call->args[opens ? 2 : 4], words, size))
        return 0;
    /* In xattr_args the flags follow a 32-bit size. */
    uint64_t bits = opens ? 0 : (words[1] >> 32) & ~(uint64_t)KNOWN_XATTR;
    for (size_t i = opens ? OPEN_HOW_WORDS : XATTR_ARGS_WORDS; !bits && i < COUNT(words); i++)
        bits = words[i];
    return bits;
}

/* The call has succeeded on the state. */
void refuse_unknown_flags(const struct task *task)
{
    const struct call *call = &task->call;
    enum action action = call->row->action;
    uint64_t bits = unknown_flags(call);
    const char *what = action == FALLOCATE ? "mode" : "flag";
    char name[80];
    if (action == MADVISE && call->args[2] != MADV_REMOVE) {
        what = "advice";
        bits = (uint32_t)call->args[2];
    } else if (!bits) {
        what = "resolve flag";
        bits = call->resolve & ~(uint64_t)KNOWN_RESOLVE;
    }
    if (!bits) {
        what = "setting";
        bits = unknown_in_struct(task);
    }
    if (!bits)
        return;
    snprintf(name, sizeof name, "%s with the unknown %s %#" PRIx64, call->row->name, what, bits);
    bool second = call->first.inode == NO_ID && call->second.directory != NO_ID;
    refuse_call(task, second ? &call->second : &call->first, OBJECT_UNKNOWN, name);
}
