/* NVML's layouts and codes, as in nvml.h. */
#ifndef TH_DRY_RUN_DRIVER_NVML_H
#define TH_DRY_RUN_DRIVER_NVML_H

enum {
    TH_NVML_ERROR_INVALID_ARGUMENT = 2,
    TH_NVML_ERROR_NOT_SUPPORTED = 3,
    TH_NVML_ERROR_INSUFFICIENT_SIZE = 7
};

typedef struct th_nvml_memory {
    unsigned long long total, free, used;
} th_nvml_memory;

typedef struct th_nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
} th_nvml_memory_v2;

typedef struct th_nvml_process {
    unsigned id;
    unsigned long long used;
} th_nvml_process;

typedef struct th_nvml_process_v2 {
    th_nvml_process process;
    unsigned gpu_instance, compute_instance;
} th_nvml_process_v2;

#endif
