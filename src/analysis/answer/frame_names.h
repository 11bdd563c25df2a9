/* The paths and function names of frames: how they are compared, and how they are shown. */
#ifndef TH_ANALYSIS_FRAME_NAMES_H
#define TH_ANALYSIS_FRAME_NAMES_H

#include "analysis/model/names.h"

/* A script, a notebook, or code without a file, such as "<string>". */
bool th_is_python_file(const char *file);
/* The path with `/` for each `\` of Windows. A very long one loses its start. */
th_message th_plain_path(const char *path);
/* The part of a plain path within site-packages or dist-packages, or NULL. */
const char *th_installed_path(const char *file);
/* The path within the installed packages, or else the name of the file. */
th_message th_short_path(const char *path);
/* The name of the autograd node that a native function belongs to, or NULL. */
const char *th_backward_node(const char *function);
/* Such as "train.py:33 in forward". */
th_message th_frame_label(const th_trace_names *names, uint32_t number);

#endif
