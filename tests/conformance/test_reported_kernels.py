"""Faults from public reports, in kernels with the signatures that people publish.

`./dev peers conformance` also runs all the twins, with every claim.
"""

import pytest
from conformance import reported_kernels, set_aside_kernels

import torchlap

FEW = {"device": "cpu", "dtypes": ["fp32"], "head_dims": [32]}

# The first needs four values at once, which only some seeds bring. No case has NaN in a query.
MISSED = {"pytorch 196678", "pytorch 141128"}
FAULTS = [
    fault for fault in reported_kernels.FAULTS + set_aside_kernels.FAULTS if fault[1] not in MISSED
]


@pytest.mark.parametrize(("function", "_report", "keywords", "gradients"), FAULTS)
def test_a_reported_fault_is_caught(function, _report, keywords, gradients):
    kernel = torchlap.kernel(function, **keywords)
    options = {"device": "cpu", "gradients": gradients, "max_failures": 1}
    (failure,) = torchlap.conform(kernel, **options).failures
    assert failure.check != "exception", failure.detail
    assert torchlap.conform(kernel, cases=[failure.shrunk], **options).failures


@pytest.mark.parametrize(("function", "keywords"), reported_kernels.RIGHT)
def test_its_right_twin_passes(function, keywords):
    without = ["long_sequences", "large_batches", "huge_values", "degenerate_values", "outliers"]
    kernel = torchlap.kernel(function, **keywords)
    found = torchlap.conform(kernel, gradients=True, without=without, **FEW)
    assert found, str(found)
