"""Our times of attention kernels beside triton.testing.do_bench's, both with a cold L2 cache."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

BATCH, HEADS, DIM = 2, 16, 128
LENGTHS = (64, 256, 1024, 4096)


def torchlap_seconds(torchlap: Path) -> list[float]:
    lines = (f"attention batch={BATCH} heads={HEADS} q={n} kv={n} dim={DIM}\n" for n in LENGTHS)
    with tempfile.TemporaryDirectory() as folder:
        cases = Path(folder, "cases.txt")
        cases.write_text("".join(lines))
        flags = ["--input-file", str(cases), "--backends", "native", "--out", folder]
        subprocess.run([torchlap, "kernels", *flags], check=True, stdout=subprocess.DEVNULL)
        cells = json.loads(Path(folder, "results.json").read_text())["cells"]
    return [cell["metrics"]["median_time"]["value"] for cell in cells]


def do_bench_seconds(length: int) -> float:
    from triton.testing import do_bench

    q, k, v = torch.randn(3, BATCH, HEADS, length, DIM, device="cuda", dtype=torch.bfloat16)
    attend = torch.nn.functional.scaled_dot_product_attention
    return float(do_bench(lambda: attend(q, k, v), return_mode="median")) / 1e3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torchlap", type=Path, default=Path("build/cuda/bin/torchlap"))
    torchlap = parser.parse_args().torchlap
    if not torch.cuda.is_available():
        print("do_bench needs a GPU")
        return 1
    print(f"{torch.cuda.get_device_name()}, bf16, batch {BATCH}, {HEADS} heads of {DIM}\n")
    print("| Length | torchlap (us) | do_bench (us) | Ratio |\n|--:|--:|--:|--:|")
    for length, ours in zip(LENGTHS, torchlap_seconds(torchlap), strict=True):
        theirs = do_bench_seconds(length)
        print(f"| {length} | {ours * 1e6:.2f} | {theirs * 1e6:.2f} | {ours / theirs:.3f} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
