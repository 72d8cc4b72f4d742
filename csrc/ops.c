/* Number the ops, and put each into the journal after its effects. */
#include "supervisor.h"

static int64_t ops_done;
/* Stores that are found once every tracee is dead go to the task that was seen last. */
static pid_t last_pid, last_tid;

/* A name in its directory, or outside the state an absolute path. Empty if the inode says it all,
 * as for a file of the state that is opened by an outside name. */
static const char *name_of(const struct call *call, const struct place *place,
                           char path[2 * PATH_MAX])
{
    if (place->directory != NO_ID)
        return place->name;
    if (place->inode == NO_ID)
        return place->directory_fd >= 0 || place->fd >= 0 ? place_path(place, path) : "";
    bool moves_name = place->directory_fd >= 0 && is_about_names(call->row->action);
    return moves_name && place->inode != ROOT_ID ? place_path(place, path) : "";
}

static void journal_call(const struct call *call, const char *syscall, int error, int64_t time_ns)
{
    char path[2 * PATH_MAX], new_path[2 * PATH_MAX];
    const char *name = name_of(call, &call->first, path);
    const char *new_name = name_of(call, &call->second, new_path);
    int64_t directory = call->first.directory;
    if (call->row && opens_temporary(call) && call->first.inode != NO_ID) {
        directory = call->first.inode;
        name = "(unnamed)";
    }
    RECORD(R_OP_RECORD, TEXT(call->kind), TEXT(syscall), NUMBER(last_pid), NUMBER(last_tid),
           NUMBER(error), NUMBER(call->output_size), NUMBER(time_ns), FLAG(call->injected),
           NUMBER(directory), NAME(name), NUMBER(call->first.inode),
           NUMBER(call->second.directory), NAME(new_name), NUMBER(call->second.inode));
}

/* False if the run ends in front of this op. */
static bool reach_point(struct call *call, const char *syscall)
{
    call->output_size = output_drain();
    if (ops_done + 1 == options->kill_before) {
        end_run(END_KILLED);
        JOURNAL(NUMBER(R_KILLED));
        journal_call(call, syscall, 0, 0);
        return false;
    }
    if (ops_done >= options->ops_max) {
        end_run(END_TOO_MANY_OPS);
        return false;
    }
    return true;
}

static void pause_if_asked(const struct task *task, int64_t point)
{
    static size_t passed;
    struct user_regs_struct registers;
    while (options->pause_at[passed] && options->pause_at[passed] < point)
        passed++;
    if (options->pause_at[passed] == point && get_registers(task, &registers)) {
        RECORD(R_PAUSED, NUMBER(point), NUMBER(task->pid), NUMBER(task->tid),
               BYTES(&registers, sizeof registers));
        journal_await_host();
    }
}

/* The host saves what is about to be moved in from outside, so that it can be returned whenever
 * sideeye dies, and also when the rename fails with EXDEV and `mv` copies and removes instead. */
static void announce_arrival(const struct call *call)
{
    bool exchanges = call->flags & RENAME_EXCHANGE;
    const struct place *source =
        exchanges && call->second.directory == NO_ID ? &call->second : &call->first;
    if (call->row->action == RENAME && source->directory == NO_ID && source->exists) {
        outside_note(R_LEAVING, source);
        journal_await_host();
    }
}

/* True if the call is to run. */
bool op_begin(struct task *task)
{
    struct call *call = &task->call;
    enum action action = call->row->action;
    if (action == SYNC_FS || action == SYNC_ALL) {
        place_release(&call->first);
        call->first.inode = ROOT_ID;
    }
    witness_drain(false);
    if (run_is_ending() || refuses_root_change(task) || !reach_point(call, call->row->name))
        return false;
    pause_if_asked(task, ops_done + 1);
    announce_arrival(call);
    if (run_is_ending())
        return false;
    effects_prepare(call);
    if (is_write(action))
        write_locate(task);
    staging_begin(task);
    int64_t result = -injected_error(task, ops_done + 1);
    if (!result && action == WRITE && !call->injected)
        result = write_by_proxy(task);
    if (!result && !sync_by_proxy(call, &result))
        return true;
    skip_call(task, result);
    op_end(task, result);
    return false;
}

void op_end(struct task *task, int64_t result)
{
    struct call *call = &task->call;
    enum action action = call->row->action;
    /* The op is still journalled, so that whatever it moved in can be given back. */
    if (result >= 0)
        refuse_unknown_flags(task);
    int64_t time_ns = journal_effects(task, result);
    if (call->row->second.path && capture_lacks_old_bytes())
        refuse_call(task, call->second.directory != NO_ID ? &call->second : &call->first,
                    OBJECT_UNSAVED, call->row->name);
    witness_drain(true);
    journal_call(call, call->row->name, result < 0 ? (int)-result : 0, time_ns);
    ops_done++;
    /* A kill inside a write: the program must not learn that it fell short. */
    if (call->injected && ops_done + 1 == options->kill_before)
        end_run(END_KILLED);
    if (result < 0)
        return;
    inject_observe(call);
    if (action == SYNC_FS || action == SYNC_ALL)
        staging_all_synced();
    else
        staging_end(call, result);
    /* What the host could not read beforehand it saves now, before anything else happens. */
    if (action == RENAME && (call->first.directory == NO_ID || call->second.directory == NO_ID))
        journal_await_host();
}

/* `task` is stopped with no call in flight, in front of the call `before` or of its own death.
 * It is NULL when every tracee is dead. */
void op_of_stores(const struct task *task, const struct call *before)
{
    static struct call stores = {.kind = "store"};
    if (task) {
        last_pid = task->pid;
        last_tid = task->tid;
    }
    mappings_sweep();
    if (!shadows_exist())
        return;
    bool recorded = ops_done + 1 != options->kill_before;
    int64_t time_ns = 0;
    place_clear(&stores.first);
    place_clear(&stores.second);
    stores.first.inode = stores_find(before, recorded, &time_ns);
    if (stores.first.inode != NO_ID && reach_point(&stores, "mmap")) {
        journal_call(&stores, "mmap", 0, time_ns);
        ops_done++;
    }
}
