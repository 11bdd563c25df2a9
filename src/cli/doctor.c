/* tallyheap doctor: what works on this machine, and what to do about the rest. */
#include "base/size_text.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/output.h"
#include "cli/package.h"
#include "cli/probe.h"

#include <tallyheap/tallyheap.h>

#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_TIMEOUT = 300 };

static const th_known_driver drivers[] = {
    {"cpu", NULL},
    {"cuda", "For NVIDIA GPUs, install the driver and check CUDA_VISIBLE_DEVICES. A container "
             "needs --gpus."},
    {"ascend", "For Ascend NPUs, install CANN and source its set_env.sh."},
    {"hip", "For AMD GPUs, install ROCm and put its lib folder on LD_LIBRARY_PATH."},
    {"opencl", "For OpenCL devices, install an ICD loader and the vendor's driver."},
};
static const char *const frameworks[] = {"numpy", "torch", "cupy", "torch_npu", "onnxruntime"};
static const struct {
    const char *key, *title;
} sections[] = {{"settings", "Settings"},
                {"drivers", "Drivers"},
                {"devices", "Devices"},
                {"frameworks", "Frameworks"},
                {"adapters", "Adapters"}};

static const char *text_of(const json_t *finding, const char *key) {
    const char *text = json_string_value(json_object_get(finding, key));
    return text ? text : "";
}

static bool has(const json_t *finding, const char *key, const char *text) {
    return strcmp(text_of(finding, key), text) == 0;
}

static json_t *examine_settings(void) {
    tally_allocator *allocator = NULL;
    if (tally_default_allocator(TALLY_CPU, &allocator) == TALLY_ERROR_BAD_OPTION)
        return th_finding("settings", "TALLYHEAP_CONF", "broken", tally_last_error(),
                          "Correct or unset it. Until then no device opens.");
    const char *options = getenv("TALLYHEAP_CONF");
    return th_finding("settings", "TALLYHEAP_CONF", "ok", options && *options ? options : "not set",
                      NULL);
}

static void examine_drivers(uint64_t timeout, json_t *findings) {
    for (size_t i = 0; i < TH_COUNT(drivers); i++) {
        th_message reason;
        if (!th_probe_run(th_probe_driver, &drivers[i], timeout, findings, &reason))
            json_array_append_new(findings,
                                  th_finding("drivers", drivers[i].kind, "broken", reason.text,
                                             "Reinstall the driver, or restart the machine."));
    }
}

/* True if the topic itself, which is always the first finding, is in order. */
static bool ask_python(const th_python_question *question, uint64_t timeout, json_t *findings) {
    const size_t first = json_array_size(findings);
    th_message reason;
    const bool ended_well = th_probe_run(th_probe_python, question, timeout, findings, &reason);
    const bool has_answered = json_array_size(findings) > first;
    if (!ended_well || !has_answered)
        json_array_append_new(
            findings,
            th_finding(
                has_answered ? "adapters" : "frameworks", question->topic, "broken",
                ended_well ? "it gave no answer" : reason.text,
                "See whether it runs without tallyheap. If it is only slow, raise --timeout."));
    return has(json_array_get(findings, first), "state", "ok");
}

static void examine_frameworks(const char *python, uint64_t timeout, json_t *findings) {
    char folder[PATH_MAX];
    if (!th_find_boot_folder(folder)) {
        json_array_append_new(findings,
                              th_finding("frameworks", "python", "missing",
                                         "this program was installed without the Python package",
                                         "For the adapters, install tallyheap with pip."));
        return;
    }
    char script[PATH_MAX + 32];
    snprintf(script, sizeof script, "%s/_tallyheap_doctor.py", folder);
    if (!ask_python(&(th_python_question){python, script, "python"}, timeout, findings))
        return;
    for (size_t i = 0; i < TH_COUNT(frameworks); i++)
        ask_python(&(th_python_question){python, script, frameworks[i]}, timeout, findings);
}

/* Takes over `findings`. */
static json_t *sort_into_sections(json_t *findings, int *broken) {
    json_t *report = json_pack("{s:s}", "version", tally_version());
    for (size_t i = 0; i < TH_COUNT(sections); i++)
        json_object_set_new(report, sections[i].key, json_array());
    for (size_t i = 0; i < json_array_size(findings); i++) {
        json_t *finding = json_array_get(findings, i);
        *broken += has(finding, "state", "broken");
        json_array_append(json_object_get(report, text_of(finding, "section")), finding);
        json_object_del(finding, "section");
    }
    json_decref(findings);
    return report;
}

static void print_indented(const char *text) {
    for (; *text; text++) {
        putchar(*text);
        if (*text == '\n')
            printf("%30s", "");
    }
}

static void print_device(const json_t *device) {
    const json_t *total = json_object_get(device, "total_bytes");
    const json_t *free_bytes = json_object_get(device, "free_bytes");
    if (json_is_integer(free_bytes))
        printf("%s free of ", TH_SIZE(json_integer_value(free_bytes)));
    printf("%s, %s virtual memory",
           json_is_integer(total) ? TH_SIZE(json_integer_value(total)) : "unknown size",
           json_is_true(json_object_get(device, "virtual_memory")) ? "has" : "no");
    if (*text_of(device, "identity") && !has(device, "identity", text_of(device, "name")))
        printf(", %s", text_of(device, "identity"));
}

static void print_finding(const json_t *finding) {
    const char *version = text_of(finding, "version");
    const char *detail = text_of(finding, "detail");
    const bool is_device = json_object_get(finding, "identity") && has(finding, "state", "ok");
    printf("  %-18s %-*s", text_of(finding, "name"), *version || *detail || is_device ? 9 : 0,
           text_of(finding, "state"));
    if (is_device)
        print_device(finding);
    printf("%s%s", version, *version && *detail ? ", " : "");
    print_indented(detail);
    if (*text_of(finding, "advice"))
        printf("\n%30s%s", "-> ", text_of(finding, "advice"));
    putchar('\n');
}

static void print_report(const json_t *report, int broken) {
    printf("tallyheap %s\n", text_of(report, "version"));
    for (size_t i = 0; i < TH_COUNT(sections); i++) {
        const json_t *section = json_object_get(report, sections[i].key);
        printf("\n%s\n%s", sections[i].title, json_array_size(section) ? "" : "  none\n");
        for (size_t j = 0; j < json_array_size(section); j++)
            print_finding(json_array_get(section, j));
    }
    if (broken > 0)
        printf("\n%d broken.\n", broken);
    else
        puts("\nNothing is broken.");
}

int th_doctor_command(int argc, char **argv) {
    const char *python = "python3";
    uint64_t timeout = DEFAULT_TIMEOUT;
    bool as_json = false;
    const th_flag flags[] = {
        {"--python", "PROGRAM", "Look for frameworks in this Python", .text = &python},
        {"--timeout", "SECONDS", "Give up on one driver or framework after this (default 300)",
         .count = &timeout, .minimum = 1},
        {"--json", NULL, "Print the result as JSON", .is_on = &as_json},
    };
    const th_syntax syntax = {
        .usage = "[OPTIONS]",
        .description =
            "Tries each driver, device, framework and adapter, and says what to do about\n"
            "those that are missing or broken. The first run compiles PyTorch's shims.",
        .example = "--python python3",
        .flags = flags,
        .flag_count = TH_COUNT(flags)};
    int exit_status = TH_EXIT_DONE;
    if (!th_parse_flags_only(&syntax, argc, argv, &exit_status))
        return exit_status;

    json_t *findings = json_array();
    examine_drivers(timeout, findings);
    examine_frameworks(python, timeout, findings);
    /* Last, so that no child inherits an open device. */
    json_array_append_new(findings, examine_settings());
    int broken = 0;
    json_t *report = sort_into_sections(findings, &broken);
    if (!as_json) {
        print_report(report, broken);
        json_decref(report);
    } else if (!th_print_json(report)) {
        return TH_EXIT_BAD_INPUT;
    }
    return broken > 0 ? TH_EXIT_FINDING : TH_EXIT_DONE;
}
