/* cuFFT, as PyTorch uses it: with a work area that it allocates itself. */
#include "dry_run/libraries/calls.h"

DOES(cufftCreate, 1, *(int *)argument[0] = 1)
SUCCEEDS(cufftDestroy)
SUCCEEDS(cufftSetAutoAllocation)
SUCCEEDS(cufftSetStream)
SUCCEEDS(cufftSetWorkArea)
GIVES_NO_BYTES(cufftXtMakePlanMany, 12)

DEFINE(cufftXtExec, void) {
    TH_DRY_NOTE_ONCE(WORKSPACE_CAVEAT("cuFFT", "Fourier transforms"));
    return 0;
}
