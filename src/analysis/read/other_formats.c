#include "analysis/read/other_formats.h"

#include <ctype.h>

#define USE_CHROME_TRACE "pass what the profiler's export_chrome_trace() writes"
#define RECORD_INSTEAD "record with 'tallyheap run --observe --record FILE'"

typedef struct format {
    const char *start;
    const char *within; /* must occur further on */
    const char *description;
} format;

static const char OLD_PICKLE[] = "a pickle of protocol 0 or 1; save it with protocol 2 to 5";
static const char CHECKPOINT[] =
    "a checkpoint from torch.save, which holds tensors and no history of memory; " RECORD_INSTEAD;
static const char NSIGHT[] = "a report of Nsight Systems, which is not read; " RECORD_INSTEAD;
static const char KILLED[] = "a log of a process that was killed for lack of host memory, which "
                             "says nothing of what held it; " RECORD_INSTEAD;
static const char MEMSCOPE_DATABASE[] = "an SQLite database of msMemScope; have it write CSV with "
                                        "--data-format=csv (now also --format=csv), or "
                                        "data_format=\"csv\" in Python";
static const char SQLITE[] = "SQLite format 3";

static const format BINARIES[] = {
    {"PK\x03\x04", "data.pkl", CHECKPOINT},
    {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", "", CHECKPOINT},
    {"PK\x03\x04", "[Content_Types].xml", "an Office file; save the sheet as CSV"},
    {"PK\x03\x04", "",
     "a zip archive, such as a checkpoint or a workbook; unpack it or save as CSV"},
    {"\xd0\xcf\x11\xe0", "", "an Office file; save the sheet as CSV"},
    {"\x28\xb5\x2f\xfd", "", "compressed with zstd; unpack it first"},
    {"\xfd\x37zXZ", "", "compressed with xz; unpack it first"},
    {"BZh", "1AY&SY", "compressed with bzip2; unpack it first"},
    {"7z\xbc\xaf", "", "a 7-Zip archive; unpack it first"},
    {SQLITE, "memscope_dump", MEMSCOPE_DATABASE},
    {SQLITE, "leaks_dump", MEMSCOPE_DATABASE},
    {SQLITE, "StringIds", NSIGHT},
    {SQLITE, "STRING_IDS",
     "an SQLite database of Ascend's profiler; export as text, and pass operator_memory.csv"},
    {SQLITE, "",
     "an SQLite database, such as msMemScope and profilers write; have the tool write CSV instead"},
    {"NVIDIA Tegra Profiler Report", "", NSIGHT},
    {"\x93NUMPY", "", "a NumPy array"},
    {"\x89HDF", "", "an HDF5 file, such as a checkpoint"},
    {"\x89PNG", "", "a picture; pass the text of the message, or the trace behind the chart"},
    {"\xff\xd8\xff", "", "a picture; pass the text of the message, or the trace behind the chart"},
    {"\177ELF", "", "a program; " RECORD_INSTEAD},
    {"version https://git-lfs", "", "a Git LFS pointer; fetch the file with 'git lfs pull'"},
    {"\x89TALLY", "", "a trace that is cut off, or whose line ends a transfer has changed"},
    {"(dp0\n", "", OLD_PICKLE},
    {"(lp0\n", "", OLD_PICKLE},
};

static const format TEXTS[] = {
    {"<", "GPU Memory Timeline HTML",
     "a memory timeline of torch.profiler, which is only a picture; " USE_CHROME_TRACE},
    {"<", "", "a page with no snapshot embedded in it"},
    {"{", "\"cell_type\"", "a notebook with no out-of-memory message in its output"},
    {"{", "\"nodes\"", "a graph or an execution trace, with no history of memory"},
    {"{", "\"allocated_bytes.all.",
     "the output of memory_stats(), which has totals and no history; " RECORD_INSTEAD},
    {"", "OOM when allocating tensor",
     "a log with an out-of-memory message of TensorFlow, which is not read"},
    {"", "RESOURCE_EXHAUSTED: Out of memory",
     "a log with an out-of-memory message of JAX or XLA, which is not read"},
    {"", "Out of memory allocating",
     "a log with an out-of-memory message of CuPy, which is not read"},
    {"", "Out of memory: Killed process", KILLED},
    {"", "oom_kill event", KILLED},
    {"", "oom-kill event", KILLED},
    {"", "OOMKilled\n", KILLED},
    {"", "memory summary, device ID",
     "the table of memory_summary(), which has totals and no history; " RECORD_INSTEAD},
    {"", "Self CPU time total",
     "a table of torch.profiler, which has sums and no history; " USE_CHROME_TRACE},
    {"", "NVIDIA-SMI",
     "the output of nvidia-smi, which cannot see inside a process; " RECORD_INSTEAD},
    {"Device_id,Component,", "Total Reserved(",
     "npu_module_mem.csv, which has the memory of CANN's own modules; pass operator_memory.csv"},
};

static const char *look_up(th_slice content, const format *table, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (th_slice_starts(content, th_slice_of(table[i].start)) &&
            th_slice_has(content, table[i].within))
            return table[i].description;
    return NULL;
}

static bool has_at(th_slice content, size_t offset, th_slice bytes) {
    return content.size >= offset && th_slice_starts(th_slice_after(content, offset), bytes);
}

const char *th_describe_binary(th_slice start) {
    if (has_at(start, 4, TH_SLICE("\0\0\0\0{\"")))
        return "a safetensors checkpoint, which holds tensors and no history of memory";
    if (has_at(start, 257, TH_SLICE("ustar")) && has_at(start, 99, TH_SLICE("\0")))
        return "a tar archive; unpack it first";
    /* A log may start with the same letters, so these need the zero that follows. */
    if (has_at(start, 0, TH_SLICE("GGUF")) && has_at(start, 5, TH_SLICE("\0")))
        return "a GGUF checkpoint, which holds tensors and no history of memory";
    if (has_at(start, 0, TH_SLICE("}q\0")) || has_at(start, 0, TH_SLICE("]q\0")))
        return OLD_PICKLE;
    return look_up(start, BINARIES, TH_COUNT(BINARIES));
}

/* Both JSON forms of export_memory_timeline are lists of lists of numbers. */
static bool is_timeline(th_slice text) {
    for (int depth = 0; depth < 2; depth++) {
        if (!th_slice_skip(&text, TH_SLICE("[")))
            return false;
        text = th_slice_trim(text);
    }
    return text.size && (text.data[0] == '-' || isdigit((unsigned char)text.data[0]));
}

const char *th_describe_text(th_slice start) {
    if (is_timeline(start))
        return "a memory timeline of torch.profiler, which is not read; " USE_CHROME_TRACE;
    return look_up(start, TEXTS, TH_COUNT(TEXTS));
}

bool th_looks_like_text(th_slice start) {
    size_t controls = 0;
    for (size_t i = 0; i < start.size; i++) {
        unsigned char c = (unsigned char)start.data[i];
        controls += c < ' ' && !(c >= '\a' && c <= '\r') && c != '\033';
    }
    /* A short message may have a few: some releases print the GPU's number as a raw byte. */
    return controls <= 2 + start.size / 32;
}
