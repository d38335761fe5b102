"""How many faulty Python kernels conformance catches, and how many right twins it passes."""

import argparse
import runpy
import time
from pathlib import Path

import torchlap

KERNELS = Path(__file__).resolve().parents[2] / "tests/conformance"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(KERNELS.glob("[!t]*.py")))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", choices=["FAULTS", "RIGHT"])
    flags = parser.parse_args()
    for file in flags.files:
        for seed in flags.seeds:
            # Some kernels keep state, so each seed gets new ones.
            lists = runpy.run_path(str(file))
            runs = {
                "FAULTS": [(one[0], one[2], one[3]) for one in lists["FAULTS"]],
                "RIGHT": [(*one, True) for one in lists["RIGHT"]],
            }
            for name in [flags.only] if flags.only else runs:
                start, checks = time.monotonic(), []
                for function, keywords, gradients in runs[name]:
                    kernel = torchlap.kernel(function, **keywords)
                    found = torchlap.conform(kernel, seed=seed, gradients=gradients, max_failures=1)
                    checks.append(found.failures[0].check if found.failures else "")
                failed = {i: check for i, check in enumerate(checks) if check}
                print(
                    f"{file.name}, seed {seed}: {len(failed)} of {len(checks)} {name} fail, "
                    f"in {time.monotonic() - start:.0f} s: {failed}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
