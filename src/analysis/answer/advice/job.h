/* What the changes need to know of a job, and the changes themselves. Each alters a forecast, or
 * leaves it alone if the job already does that or shows nothing for it to act on. */
#ifndef TH_ANALYSIS_JOB_H
#define TH_ANALYSIS_JOB_H

#include "analysis/answer/advice/forecast.h"

typedef struct th_job {
    const th_lives *lives;
    th_key_map weight_sizes; /* those of gradients too, which stand in for unseen weights */
    bool *is_cast;           /* by life: autocast's copy of a weight */
    bool has_casts;
    bool upcasts_softmax;  /* a guess: it would stay in float32 in a model of 16 bits */
    uint64_t last_forward; /* where the last forward pass begins */
} th_job;

th_job th_study_job(const th_lives *lives);
void th_job_release(th_job *job);

/* An activation that is not a copy of a weight, nor a workspace that stays from an earlier pass. */
bool th_is_of_the_batch(const th_job *job, size_t life);

void th_halve_batch(const th_job *job, th_forecast *forecast);
void th_lower_precision(const th_job *job, th_forecast *forecast);
void th_halve_optimizer(const th_job *job, th_forecast *forecast);
void th_fuse_optimizer(const th_job *job, th_forecast *forecast);
void th_checkpoint_layers(const th_job *job, th_forecast *forecast);
void th_fuse_attention(const th_job *job, th_forecast *forecast);
void th_drop_outputs(const th_job *job, th_forecast *forecast);

#endif
