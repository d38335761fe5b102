#!/usr/bin/env bash
# peers.sh [PART...]: the benchmarks behind docs/performance.md. Run them on an otherwise idle machine.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

parts=("$@")
((${#parts[@]} > 0)) || parts=(overhead error time verdicts builds main_job known_cost coverage demo llm_decode batching diffusion python_call python_generate growth layer_check swaps explain conformance)
for part in "${parts[@]}"; do
  if [[ $part == llm_decode ]]; then
    python bench/peers/llm_decode.py --build build/cpu --llama-cpp "${TORCHLAP_LLAMA_CPP:?}"
  elif [[ $part =~ ^(main_job|known_cost|demo)$ ]]; then
    python bench/peers/pairing.py "$part" --build build/cpu
  elif [[ $part == coverage ]]; then
    PYTHONPATH=build/cpu/python python bench/peers/interval_coverage.py --build build/cpu
  elif [[ $part == layer_check ]]; then
    build/cpu/bin/layer_cost
    PYTHONPATH=build/cpu/python python bench/peers/layer_check.py
  elif [[ $part == swaps ]]; then
    build/cpu/bin/layer_cost
    for trial in overhead known_cost coverage; do
      PYTHONPATH=build/cpu/python python bench/peers/swaps.py "$trial"
    done
    PYTHONPATH=build/cpu/python python bench/peers/swap_architectures.py
  elif [[ $part == conformance ]]; then
    PYTHONPATH=build/cpu/python python bench/peers/conformance.py
  elif [[ $part == explain ]]; then
    for trial in cost shares planted; do
      PYTHONPATH=build/cpu/python python bench/peers/explain.py "$trial"
    done
  elif [[ $part =~ ^python_(call|generate)$ ]]; then
    PYTHONPATH=build/cpu/python python bench/peers/python_package.py "${part#python_}"
  elif [[ -f bench/peers/$part.py ]]; then
    python "bench/peers/$part.py" --build build/cpu
  else
    python bench/peers/accuracy.py "$part" --build build/cpu
  fi
done
