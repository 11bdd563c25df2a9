/* The variables that switch off experiment loggers and telemetry, each named by its own project. */
#ifndef TH_GUARD_SWITCHES_H
#define TH_GUARD_SWITCHES_H

static const char *const TH_GUARD_SWITCHES[] = {
    "WANDB_MODE=disabled",
    "WANDB_ERROR_REPORTING=false",
    "MLFLOW_DISABLE_TELEMETRY=true",
    "COMET_AUTO_LOG_DISABLE=1",
    "COMET_START_ONLINE=0",
    "COMET_ERROR_TRACKING_ENABLE=0",
    "NEPTUNE_MODE=offline",
    "CLEARML_OFFLINE_MODE=1",
    "SWANLAB_MODE=disabled",
    "DVC_STUDIO_OFFLINE=true",
    "CODECARBON_OUTPUT_METHODS=csv",
    "CODECARBON_SAVE_TO_API=false",
    "HF_HUB_DISABLE_TELEMETRY=1",
    "ORT_DISABLE_TELEMETRY=1",
    "USE_HUB_KERNELS=NO",            /* or transformers fetches kernels once it sees a GPU */
    "HF_HUB_DISABLE_SHARED_BLOBS=1", /* so that a download stays where it can be kept */
};
enum { TH_GUARD_SWITCH_COUNT = sizeof TH_GUARD_SWITCHES / sizeof *TH_GUARD_SWITCHES };

#endif
