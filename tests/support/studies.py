import torch

import torchlap

X = torch.randn(1, 2, 16, 8, generator=torch.Generator().manual_seed(0))


def attend(_workload=None, x=X, **options):
    return torch.nn.functional.scaled_dot_product_attention(x, x, x, **options)


def study_of(pipeline, *backends, **options):
    options = {"device": "cpu", "rounds": 3, "console": False} | options
    return torchlap.Study("test", **options).pipeline(pipeline).backends(backends)


def measure(pipeline, *backends, **options):
    return study_of(pipeline, *backends, **options).run()


def statuses(results):
    return [cell.status for cell in results.cells]
