/* Preloaded before the stand-in runtime, whose cuDNN needs no workspace, so that a test can see how
 * much room PyTorch offers to a search for an algorithm. */
#include <stddef.h>
#include <string.h>

/* The workspace that the latest search was given. */
size_t standin_search_workspace;

/* Algorithm N needs 8 MiB times 2 to the N. */
int cudnnGetConvolutionForwardWorkspaceSize(void *handle, void *input, void *filter,
                                            void *convolution, void *output, int algorithm,
                                            size_t *size) {
    (void)handle, (void)input, (void)filter, (void)convolution, (void)output;
    *size = (size_t)8 << (20 + algorithm);
    return 0;
}

int cudnnFindConvolutionForwardAlgorithmEx(void *handle, void *input, void *input_data,
                                           void *filter, void *filter_data, void *convolution,
                                           void *output, void *output_data, int wanted, int *count,
                                           void *results, void *workspace, size_t workspace_size) {
    (void)handle, (void)input, (void)input_data, (void)filter, (void)filter_data;
    (void)convolution, (void)output, (void)output_data, (void)wanted, (void)workspace;
    enum { RESULT_SIZE = 48 };
    memset(results, 0, RESULT_SIZE); /* algorithm 0 succeeded, with no workspace */
    *count = 1;
    standin_search_workspace = workspace_size;
    return 0;
}
