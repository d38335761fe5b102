"""A script whose backends refer to the model that its factory makes."""

import contextlib

import torch

import torchlap


def make_study(options):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.GELU()).to(options.dtype).eval()
    x = torch.randn(4, 16).to(options.dtype)
    compiled_runs = []

    @contextlib.contextmanager
    def broken():
        with model[1].register_forward_hook(lambda _module, _arguments, output: output * 0):
            yield

    def compiler(graph, _inputs):
        def run(*inputs):
            compiled_runs.append(True)
            return graph(*inputs)

        return run

    @torch.no_grad()
    def run(_workload, lap):
        compiled_runs.clear()
        output = model(x)
        lap.record("compiled_runs", len(compiled_runs))
        return output

    study = torchlap.Study("patched", options).pipeline(run)
    study.define(torchlap.Backend("broken", broken))
    return study.define(torchlap.compiled(model, backend=compiler))


if __name__ == "__main__":
    torchlap.main(make_study)
