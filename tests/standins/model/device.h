/* Waiting for a whole device. */
#ifndef TESTS_STANDINS_MODEL_DEVICE_H
#define TESTS_STANDINS_MODEL_DEVICE_H

#include "model.h"

result device_synchronize(void);

#endif
