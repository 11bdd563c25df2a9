/* How the stand-in's libraries define NVIDIA's functions. */
#ifndef TH_DRY_RUN_DEFINE_H
#define TH_DRY_RUN_DEFINE_H

#define TH_DRY_EXPORT __attribute__((visibility("default")))

/* Defines a function that no header of ours declares. */
#define TH_DRY_DEFINE(result, name, ...)                                                           \
    TH_DRY_EXPORT result name(__VA_ARGS__);                                                        \
    result name(__VA_ARGS__)

/* For a function without outputs that has nothing to do here. Its arguments are ignored. */
#define TH_DRY_SUCCEEDS(name)                                                                      \
    TH_DRY_DEFINE(int, name, void) {                                                               \
        return 0;                                                                                  \
    }

#endif
