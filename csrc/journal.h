/* The journal is a file of frames: a 32-bit big-endian length, then a MessagePack array of records.
 * A record is an array of its tag and its fields. sideeye/native/journal.py describes each one.
 * File data goes to a second file, in the order of the records that speak of it. */
#ifndef SIDEEYE_JOURNAL_H
#define SIDEEYE_JOURNAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

enum { JOURNAL_VERSION = 1 };

enum record {
    R_HELLO, R_ENDED, R_FAILED, R_WAITING, R_PAUSED, R_STARTED, R_EXECUTED, R_LEFTOVER, R_NOTE,
    R_OBJECTION, R_OP_RECORD, R_EVENT, R_XATTR, R_HELD, R_BORN, R_LINKED, R_UNLINKED, R_RENAMED,
    R_EXCHANGED, R_WROTE, R_PUNCHED, R_RESIZED, R_ATTRIBUTES, R_TIMES, R_SYNCED, R_SYNC_FAILED,
    R_KILLED, R_NAMED, R_CHANGED, R_CREATED, R_REMOVED, R_MOVED, R_BOUND, R_LEAVING, R_CHANGING,
    R_RESERVED, R_ATOMIC, R_DUMPED, R_ALIASED,
};

enum change {
    CHANGE_OPEN, CHANGE_CONTENT, CHANGE_ATTRIBUTES, CHANGE_NAME, CHANGE_MOVE_IN, CHANGE_LINK,
    CHANGE_UNSEEN,
};

enum ending {
    END_EXITED, END_TIMED_OUT, END_KILLED, END_STOPPED, END_REFUSED, END_FAILED, END_TOO_MANY_OPS,
    END_TOO_MUCH_DATA,
};

enum note {
    NOTE_RING, NOTE_HIDDEN, NOTE_STORES_DEFERRED, NOTE_NO_WITNESS, NOTE_WITNESS_OVERFLOW,
    NOTE_STORES_BY_PAGE_TABLE,
};

enum objection {
    OBJECT_UNKNOWN, OBJECT_FOREIGN, OBJECT_AIO, OBJECT_CLONE, OBJECT_FAILED_CLONE, OBJECT_ROOT,
    OBJECT_ANCESTOR, OBJECT_SPELLING, OBJECT_UNSAVED,
};

struct field {
    enum { FIELD_NUMBER, FIELD_FLAG, FIELD_BYTES, FIELD_TEXT } type;
    int64_t value;
    const void *data;
};

#define NUMBER(n) {FIELD_NUMBER, (int64_t)(n), NULL}
#define FLAG(b) {FIELD_FLAG, (b), NULL}
#define BYTES(data, length) {FIELD_BYTES, (int64_t)(length), (data)}
#define NAME(string) BYTES(string, strlen(string))
#define TEXT(string) {FIELD_TEXT, (int64_t)strlen(string), (string)}

#define JOURNAL(...) \
    do { \
        const struct field fields_[] = {__VA_ARGS__}; \
        journal_put(fields_, sizeof fields_ / sizeof *fields_); \
    } while (0)
#define RECORD(tag, ...) JOURNAL(NUMBER(tag), __VA_ARGS__)

void journal_put(const struct field *fields, size_t count);
void journal_data(const void *data, size_t length);
void journal_flush(void);
/* Return once the host has acted on everything so far. */
void journal_await_host(void);
int journal_error(void);

#pragma GCC visibility pop
#endif
