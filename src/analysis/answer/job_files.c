#include "analysis/answer/job_files.h"

static th_member *parent_of(const th_job_files *job, const th_member *child) {
    for (th_member *m = job->members; m < job->members + job->count; m++)
        if (m != child && m->trace.process.id &&
            m->trace.process.id == child->trace.process.parent_id)
            return m;
    return NULL;
}

static bool runs_a_loader(const th_trace *trace) {
    for (size_t i = 0; i < trace->names.frames.count; i++) {
        th_trace_frame frame = trace->names.frames.items[i];
        if (strcmp(th_names_text(&trace->names, frame.function), "_worker_loop") == 0 &&
            strstr(th_names_text(&trace->names, frame.file), "utils/data/"))
            return true;
    }
    return false;
}

/* A forked child inherits blocks on the device, but allocates none there. */
static bool does_the_work(const th_member *m) {
    const char *device = th_names_text(&m->trace.names, m->trace.device_name);
    bool is_host = th_text_starts(device, "cpu") || strstr(device, "-pinned");
    return m->role == TH_ROLE_RANK && (m->has_marked_steps || (m->trace.alloc_count && !is_host));
}

/* A child inherits its parent's rank, so a different rank must have come from a launcher. */
static bool has_rank_of_its_own(const th_member *child, const th_member *parent) {
    return child->trace.rank_plus_one && child->trace.rank_plus_one != parent->trace.rank_plus_one;
}

static bool is_beside(const char *a, const char *b) {
    const char *slash = strrchr(a, '/');
    size_t folder = slash ? (size_t)(slash + 1 - a) : 0;
    return strncmp(a, b, folder) == 0 && !strchr(b + folder, '/');
}

static bool repeats_another(const th_job_files *job, const th_member *m) {
    for (const th_member *other = job->members; other < job->members + job->count; other++)
        if (m->trace.format == TH_FORMAT_NPU_RECORD &&
            other->trace.format == TH_FORMAT_NPU_OPERATORS &&
            other->trace.device == m->trace.device && is_beside(m->path, other->path))
            return true;
    return false;
}

/* `tallyheap run` leaves FILE without events if only its program's children, FILE.PID, had any. */
static bool has_children_by_name(const th_job_files *job, const th_member *m) {
    for (const th_member *other = job->members; other < job->members + job->count; other++) {
        th_slice rest = th_slice_of(other->path);
        if (th_slice_skip(&rest, th_slice_of(m->path)) && th_slice_starts(rest, TH_SLICE(".")))
            return true;
    }
    return false;
}

static th_role role_by_itself(const th_job_files *job, const th_member *m) {
    if (m->role == TH_ROLE_IDLE && has_children_by_name(job, m))
        return TH_ROLE_LAUNCHER;
    if (m->has_report && m->trace.process.id && runs_a_loader(&m->trace))
        return TH_ROLE_LOADER;
    return m->has_report && repeats_another(job, m) ? TH_ROLE_DUPLICATE : m->role;
}

static bool launched(const th_member *parent, const th_member *child) {
    if (parent->role != TH_ROLE_RANK || parent->has_marked_steps)
        return parent->role == TH_ROLE_IDLE;
    return !does_the_work(parent) && (has_rank_of_its_own(child, parent) || does_the_work(child));
}

static bool helps(const th_member *child, const th_member *parent) {
    if (child->role != TH_ROLE_RANK || does_the_work(child) || has_rank_of_its_own(child, parent))
        return false;
    return parent->role == TH_ROLE_RANK ? parent->trace.rank_plus_one || does_the_work(parent)
                                        : parent->role != TH_ROLE_LAUNCHER;
}

static uint64_t number_of_rank(const th_member *m) {
    return m->role == TH_ROLE_RANK ? m->trace.rank_plus_one : 0;
}

bool th_are_of_one_rank(const th_job_files *job, const th_member *a, const th_member *b) {
    return job->has_several_ranks && number_of_rank(a) && number_of_rank(a) == number_of_rank(b);
}

static bool outdoes(const th_member *a, const th_member *b) {
    if (th_member_has_failed(a) != th_member_has_failed(b))
        return th_member_has_failed(a);
    if (th_member_leaks(a) != th_member_leaks(b))
        return th_member_leaks(a);
    uint64_t peak = a->trace.peak_requested_bytes, other = b->trace.peak_requested_bytes;
    return peak != other ? peak > other : a < b;
}

/* A profiler writes a file for each cycle, and a launcher may start a rank again. */
static void find_worst_of_each_rank(th_job_files *job) {
    th_member *const end = job->members + job->count;
    uint64_t first = 0;
    for (const th_member *m = job->members; m < end; m++) {
        first = first ? first : number_of_rank(m);
        job->has_several_ranks |= number_of_rank(m) && number_of_rank(m) != first;
    }
    for (th_member *m = job->members; m < end; m++)
        for (const th_member *other = job->members; other < end; other++)
            m->is_outdone |= th_are_of_one_rank(job, m, other) && outdoes(other, m);
}

/* Where nothing tells a parent from its children, they all stay ranks. */
void th_assign_roles(th_job_files *job) {
    th_member *const end = job->members + job->count;
    for (th_member *m = job->members; m < end; m++)
        m->role = role_by_itself(job, m);
    for (th_member *m = job->members; m < end; m++) {
        th_member *parent = parent_of(job, m);
        if (parent && launched(parent, m))
            parent->role = TH_ROLE_LAUNCHER;
    }
    bool has_ranks = false;
    for (th_member *m = job->members; m < end; m++) {
        const th_member *parent = parent_of(job, m);
        if (parent && helps(m, parent))
            m->role = TH_ROLE_HELPER;
        has_ranks |= m->role == TH_ROLE_RANK;
    }
    find_worst_of_each_rank(job);
    for (th_member *m = job->members; m < end; m++)
        if (m->has_report && (m->role == TH_ROLE_RANK || !has_ranks || th_member_has_failed(m) ||
                              th_member_leaks(m)))
            TH_APPEND(job->compared, m); /* NOLINT(bugprone-sizeof-expression): of pointers */
}

void th_job_files_release(th_job_files *job) {
    for (th_member *m = job->members; m < job->members + job->count; m++) {
        if (m->has_report)
            th_report_release(&m->report);
        th_trace_release(&m->trace);
    }
    free(job->members);
    free((void *)job->compared.items);
    free(job->log.items);
}
