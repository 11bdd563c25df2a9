/* cuDNN's recurrent layers, of which PyTorch asks the sizes and where each weight lies. */
#include <stdlib.h>

#include "dry_run/libraries/cudnn.h"

enum {
    CUDNN_DATA_FLOAT = 0,
    CUDNN_DATA_DOUBLE = 1,
    CUDNN_LSTM = 2,
    CUDNN_GRU = 3,
    CUDNN_RNN_DOUBLE_BIAS = 2,
    CUDNN_BIDIRECTIONAL = 1,
    CUDNN_LINEAR_INPUT = 0,
    CUDNN_FWD_MODE_TRAINING = 1,
};

/* ---- Descriptors ---- */

DOES(cudnnCreateDropoutDescriptor, 1, *(void **)argument[0] = th_library_allocate(sizeof(float)))
DOES(cudnnDestroyDropoutDescriptor, 1, free(argument[0]))
GIVES_NO_BYTES(cudnnDropoutGetStatesSize, 1)

#define SETS_DROPOUT(name)                                                                         \
    DEFINE(name, float *descriptor, void *handle, float probability) {                             \
        (void)handle;                                                                              \
        *descriptor = probability;                                                                 \
        return 0;                                                                                  \
    }
SETS_DROPOUT(cudnnSetDropoutDescriptor)
SETS_DROPOUT(cudnnRestoreDropoutDescriptor)

/* Of a batch of sequences only the number of tokens matters. */
DOES(cudnnCreateRNNDataDescriptor, 1, *(void **)argument[0] = th_library_allocate(sizeof(size_t)))
DOES(cudnnDestroyRNNDataDescriptor, 1, free(argument[0]))
DOES(cudnnSetRNNDataDescriptor, 5, *(size_t *)argument[0] = (size_t)INT_AT(3) * (size_t)INT_AT(4))

typedef struct network {
    int cell, type;
    bool drops;
    size_t element_size, gates, directions, layers;
    size_t inputs, hidden, outputs; /* outputs are fewer than hidden if an LSTM projects them */
} network;

DOES(cudnnCreateRNNDescriptor, 1, *(void **)argument[0] = th_library_allocate(sizeof(network)))
DOES(cudnnDestroyRNNDescriptor, 1, free(argument[0]))

DEFINE(cudnnSetRNNDescriptor_v8, network *net, int algorithm, int cell, int biases, int direction,
       int input_mode, int type, int precision, int math, int inputs, int hidden, int outputs,
       int layers, const float *dropout) {
    (void)algorithm, (void)precision, (void)math;
    if (biases != CUDNN_RNN_DOUBLE_BIAS || input_mode != CUDNN_LINEAR_INPUT)
        th_dry_stop("the stand-in for cudnnSetRNNDescriptor_v8 knows only PyTorch's layers");
    *net = (network){
        .cell = cell,
        .type = type,
        .drops = dropout != NULL && *dropout > 0,
        .element_size = type == CUDNN_DATA_DOUBLE  ? 8
                        : type == CUDNN_DATA_FLOAT ? 4
                                                   : 2,
        .gates = cell == CUDNN_LSTM  ? 4
                 : cell == CUDNN_GRU ? 3
                                     : 1,
        .directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1,
        .layers = (size_t)layers,
        .inputs = (size_t)inputs,
        .hidden = (size_t)hidden,
        .outputs = (size_t)outputs,
    };
    return 0;
}

/* ---- Weights: every matrix, then every bias. A "part" is one direction of one layer. ---- */

typedef struct shape {
    size_t rows, columns;
} shape;

/* A part has a matrix for each gate's input, one for each gate's state, and maybe a projection. */
static shape matrix_shape(const network *net, size_t part, size_t matrix) {
    if (matrix < net->gates)
        return (shape){net->hidden,
                       part < net->directions ? net->inputs : net->directions * net->outputs};
    if (matrix < 2 * net->gates)
        return (shape){net->hidden, net->outputs};
    const bool projects = matrix == 2 * net->gates && net->outputs != net->hidden;
    return projects ? (shape){net->outputs, net->hidden} : (shape){0, 0};
}

static size_t matrix_offset(const network *net, size_t part, size_t matrix) {
    const size_t per_part = 2 * net->gates + 1;
    size_t elements = 0;
    for (size_t i = 0; i < part * per_part + matrix; i++) {
        const shape earlier = matrix_shape(net, i / per_part, i % per_part);
        elements += earlier.rows * earlier.columns;
    }
    return elements * net->element_size;
}

static size_t bias_offset(const network *net, size_t part, size_t bias) {
    return matrix_offset(net, net->layers * net->directions, 0) +
           (part * 2 * net->gates + bias) * net->hidden * net->element_size;
}

DEFINE(cudnnGetRNNWeightSpaceSize, void *handle, const network *net, size_t *size) {
    (void)handle;
    *size = bias_offset(net, net->layers * net->directions, 0);
    return 0;
}

static void describe(const network *net, shape of, uintptr_t at, th_cudnn_tensor *tensor,
                     void **address) {
    const int rows = (int)of.rows, columns = (int)of.columns;
    if (tensor != NULL)
        *tensor = (th_cudnn_tensor){
            net->type, rows > 0 ? 3 : 0, {1, rows, columns}, {rows * columns, columns, 1}};
    if (address != NULL)
        *address = rows > 0 ? (void *)at : NULL;
}

DEFINE(cudnnGetRNNWeightParams, void *handle, const network *net, int part, size_t size,
       uintptr_t weights, int index, th_cudnn_tensor *matrix, void **matrix_address,
       th_cudnn_tensor *bias, void **bias_address) {
    (void)handle, (void)size;
    describe(net, matrix_shape(net, (size_t)part, (size_t)index),
             weights + matrix_offset(net, (size_t)part, (size_t)index), matrix, matrix_address);
    describe(net, (shape){(size_t)index < 2 * net->gates ? net->hidden : 0, 1},
             weights + bias_offset(net, (size_t)part, (size_t)index), bias, bias_address);
    return 0;
}

/* ---- Running ---- */

/* An estimate of what training keeps for a token. docs/dry-run.md gives its grounds. */
static size_t reserve_per_token(const network *net) {
    const size_t states = net->cell == CUDNN_LSTM ? 5 : net->cell == CUDNN_GRU ? 6 : 1;
    const size_t between_layers = (net->layers - 1) * net->outputs * (net->drops ? 2 : 1);
    return (net->layers * states * net->hidden + between_layers) * net->directions *
           net->element_size;
}

DEFINE(cudnnGetRNNTempSpaceSizes, void *handle, const network *net, int mode, const size_t *tokens,
       size_t *workspace, size_t *reserve) {
    (void)handle;
    const bool trains = mode == CUDNN_FWD_MODE_TRAINING;
    if (workspace != NULL)
        *workspace = 0;
    if (reserve != NULL)
        *reserve = trains ? *tokens * reserve_per_token(net) : 0;
    if (trains)
        TH_DRY_NOTE_ONCE(
            "What cuDNN keeps of a recurrent layer for the backward pass is an estimate.");
    return 0;
}

RUNS(cudnnRNNForward)
RUNS(cudnnRNNBackwardData_v8)
RUNS(cudnnRNNBackwardWeights_v8)
