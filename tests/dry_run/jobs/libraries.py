"""Calls into each of NVIDIA's libraries. Prints the names of the checks that passed."""

import itertools
import sys
import warnings

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

HALVES = torch.float16, torch.bfloat16
FLOATS = torch.float32, torch.float64, torch.complex64, torch.complex128


def ones(*shape, dtype=torch.float32, grad=False):
    return torch.ones(*shape, dtype=dtype, device="cuda", requires_grad=grad)


def node(tensor):
    return type(tensor.grad_fn).__name__


def products():
    for dtype in *HALVES, *FLOATS:
        matrix, batch = ones(64, 64, dtype=dtype), ones(4, 64, 64, dtype=dtype)
        vector = matrix[0]
        for left, right in (matrix, matrix), (batch, batch), (matrix, vector), (vector, vector):
            torch.matmul(left, right)
        torch.vdot(vector, vector)
        functional.linear(matrix, matrix, vector)
        torch.baddbmm(batch, batch, batch)
    torch._addmm_activation(ones(64), ones(64, 64), ones(64, 64), use_gelu=True)
    whole = ones(64, 64, dtype=torch.int8)
    assert torch._int_mm(whole, whole.t()).dtype == torch.int32
    capability = torch.cuda.get_device_capability()
    if capability >= (8, 9):
        small, half = ones(64, 64).to(torch.float8_e4m3fn), torch.bfloat16
        torch._scaled_mm(small, small.t(), ones(()), ones(()), out_dtype=half)
        torch._scaled_mm(small, small.t(), ones(64, 1), ones(1, 64), out_dtype=half)
    if capability >= (8, 0):
        tokens, experts = ones(64, 32, dtype=torch.bfloat16), ones(2, 16, 32, dtype=torch.bfloat16)
        ends = torch.tensor([32, 64], dtype=torch.int32).cuda()
        assert torch._grouped_mm(tokens, experts.mT, ends).shape == (64, 16)


def convolutions():
    for benchmark in False, True:
        torch.backends.cudnn.benchmark = benchmark
        for rank in 1, 2, 3:
            for kind in "Conv", "ConvTranspose":
                layers = nn.Sequential(
                    getattr(nn, f"{kind}{rank}d")(8, 16, 3 + benchmark, groups=rank % 2 + 1),
                    getattr(nn, f"BatchNorm{rank}d")(16),
                ).cuda()
                images = ones(2, 8, *[12] * rank, grad=True)
                assert node(layers(images)) == "CudnnBatchNormBackward0"
                layers(images).sum().backward()
                if rank > 1:
                    layout = torch.channels_last if rank == 2 else torch.channels_last_3d
                    with torch.autocast("cuda"):
                        output = layers.to(memory_format=layout)(images.to(memory_format=layout))
                    assert output.is_contiguous(memory_format=layout)
                    output.sum().backward()
                layers.eval()(images)
    torch.backends.cudnn.benchmark = False
    torch.cudnn_convolution_relu(
        ones(2, 8, 9, 9), ones(8, 8, 3, 3), ones(8), [1, 1], [0, 0], [1, 1], 1
    )


def attention():
    kernels = {
        SDPBackend.MATH: "UnsafeView",
        SDPBackend.EFFICIENT_ATTENTION: "Efficient",
        SDPBackend.FLASH_ATTENTION: "Flash",
        SDPBackend.CUDNN_ATTENTION: "Cudnn",
    }
    if torch.cuda.get_device_capability() < (8, 0):
        del kernels[SDPBackend.FLASH_ATTENTION], kernels[SDPBackend.CUDNN_ATTENTION]
    for kernel, name in kernels.items():
        ways = [{"is_causal": True}, {"dropout_p": 0.125}]
        if name != "Flash":
            ways.append({"attn_mask": ones(2048, 2048, dtype=torch.half)})
        for options in ways:
            heads = [ones(2, 8, 2048, 64, dtype=torch.half, grad=True) for _ in "qkv"]
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            with sdpa_kernel(kernel):
                output = functional.scaled_dot_product_attention(*heads, **options)
            assert kernel == SDPBackend.MATH or name in node(output), node(output)
            output.sum().backward()
            holds_scores = torch.cuda.max_memory_allocated() - before > 2 * 8 * 2048 * 2048 * 2
            assert holds_scores == (kernel == SDPBackend.MATH), name
            del output


def flex():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    mask = create_block_mask(lambda _, __, query, key: query >= key, None, None, 1024, 1024)
    heads = [ones(2, 8, 1024, 64, dtype=torch.half, grad=True) for _ in "qkv"]
    compiled = torch.compile(flex_attention)
    for _ in "the first call also tunes its kernels", "the second is measured":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        compiled(*heads, block_mask=mask).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 2 * 8 * 1024 * 1024 * 2


def recurrent_layers():
    shapes = [(kind, {}) for kind in (nn.RNN, nn.GRU, nn.LSTM)]
    shapes += [(nn.LSTM, {"proj_size": 8, "bidirectional": True, "dropout": 0.5})]
    for kind, options in shapes:
        on_host = kind(12, 16, 3, **options)
        layer = kind(12, 16, 3, **options, device="cuda")
        layer.load_state_dict(on_host.state_dict())
        # The weights tile one buffer, with no gap or overlap.
        spans = sorted((each.data_ptr(), each.nbytes) for each in layer.parameters())
        assert all(start + size == after for (start, size), (after, _) in itertools.pairwise(spans))
        assert sum(size for _, size in spans) == layer.weight_ih_l0.untyped_storage().nbytes()
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "RNN module weights")
            output, _ = layer(ones(5, 4, 12))
        assert node(output) == "CudnnRnnBackward0"
        output.sum().backward()
        packed = nn.utils.rnn.pack_padded_sequence(ones(5, 2, 12), [5, 3])
        layer.half()(packed.half())[0].data.sum().backward()
    # The sizes that cuDNN gave in the report from which the estimate was made.
    for kind, reported in (nn.LSTM, 736_000_000), (nn.GRU, 864_000_000):
        output, _ = kind(123, 320, 4, device="cuda")(ones(500, 50, 123))
        assert output.grad_fn._saved_result3.nbytes == reported
        del output


def other_layers():
    scores = ones(20, 2, 6, grad=True)
    labels, lengths = torch.ones(8, dtype=torch.int32), ([20, 20], [4, 4])
    loss = functional.ctc_loss(scores, labels, *lengths, reduction="none")
    assert node(loss) == "CudnnCtcLossBackward0"
    loss.sum().backward()
    grid = functional.affine_grid(ones(2, 2, 3, grad=True), [2, 3, 8, 8], align_corners=True)
    sampled = functional.grid_sample(ones(2, 3, 8, 8), grid, align_corners=True)
    assert node(sampled) == "CudnnGridSamplerBackward0"
    sampled.sum().backward()


def transforms():
    signal = ones(4, 1000, grad=True)
    torch.fft.irfft(torch.fft.rfft(signal)).sum().backward()
    torch.fft.fft2(signal)
    assert torch.stft(signal, 64, window=ones(64), return_complex=True).shape == (4, 33, 63)


def factorisations():
    linalg = torch.linalg
    for dtype in torch.float32, torch.complex128:
        for shape in (8, 8), (3, 8, 8), (600, 600), (20, 40, 40):
            matrix = torch.eye(shape[-1], dtype=dtype).expand(shape).contiguous().cuda()
            for call in linalg.qr, linalg.svd, linalg.eigh, linalg.cholesky, linalg.inv:
                call(matrix)
            for call in linalg.pinv, linalg.det, linalg.matrix_exp, linalg.lu, linalg.ldl_factor:
                call(matrix)
            for call in linalg.solve, linalg.lstsq, torch.cholesky_solve:
                call(matrix, matrix)
            linalg.solve_triangular(matrix, matrix, upper=True)
            assert not linalg.lu_factor_ex(matrix).info.cpu().any()
    for driver in "gesvd", "gesvdj", "gesvda":
        linalg.svd(ones(2, 60, 40), driver=driver)
    nn.init.orthogonal_(ones(700, 600))


def sparse_products():
    for sparse in torch.eye(64).to_sparse(), torch.eye(64).to_sparse_csr():
        dense = ones(64, 8, grad=True)
        torch.sparse.mm(sparse.cuda(), dense).sum().backward()
        assert dense.grad.shape == (64, 8)
        torch.mv(sparse.cuda(), ones(64))


def run(names):
    for name in names:
        globals()[name]()
        print("passed", name, "on", torch.cuda.get_device_name(), flush=True)


if __name__ == "__main__":
    run(sys.argv[1:])
