#!/usr/bin/env bash
# Runs torchlap's GPU checks on a machine with Python 3.12, torch 2.11.0+cu130 and transformers.
#
#   ./run.sh [PART...]
#
# With no part: the most telling ones, within 9 minutes in all. "all" is every part. A part that is
# named has over 9 minutes of its own, and one that fails does not stop the next.
#
#   OUT     Gets summary.md, and results.tar.gz with the logs and reports (default: ./bundle-results)
#   PYTHON  The interpreter that has the wheel
#   DEVICE  cuda (the default), cuda:N or cpu
#   FLAGS   More flags for the parts that measure a model. FLAGS_llm has those for that part
#           alone, and likewise for the others and for selftest
set -uo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
python=${PYTHON:-python3}
device=${DEVICE:-cuda}

default_parts=(selftest tests conform generate pairing triton_conform triton compiled package llm
  do_bench diffusion transformers)
all_parts=("${default_parts[@]}" quality layers swaps explain diffusers llm_compiled batching)
# The second of a default run by which each must end. What one leaves, the next has.
declare -A ends_by=([selftest]=40 [tests]=75 [conform]=180 [generate]=215 [pairing]=270
  [triton_conform]=295 [triton]=320 [compiled]=365 [package]=405 [llm]=450 [do_bench]=465
  [diffusion]=515 [transformers]=530)

site=$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").origin.rsplit("/", 2)[0])') || {
  echo "run.sh: $python has no torch; set PYTHON" >&2
  exit 2
}
libraries=$here/lib:$site/torch/lib$(printf ':%s' "$site"/nvidia/*/lib)
export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PYTHONPATH=$here/python${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
torchlap=$here/bin/torchlap

# The real GPT-2 if it is in the cache, or else its shapes with seeded weights.
gpt2=(--checkpoint openai-community/gpt2)
if ! compgen -G "${HF_HOME:-$HOME/.cache/huggingface}/hub/models--openai-community--gpt2/snapshots/*/model.safetensors" >/dev/null; then
  gpt2=(--checkpoint "$here/gpt2" --random-weights)
fi
export HF_HUB_OFFLINE=1

# Catch2 exits with 4 when every test was skipped, as they are with no GPU.
catch2() {
  "$@" || { (($? == 4)) && [[ $device == cpu ]]; }
}

# Each in a process of its own, side by side: cuDNN spends minutes of one core on its plans.
conform() {
  local name job started=() status=0
  printf '| Backend | Outcome | Seconds |\n|---|---|--:|\n'
  for name in native math flash flash_varlen efficient cudnn warp_cuda; do
    local test=("$here/bin/test_gpu" '[conformance]' --section "$name")
    [[ $name != warp_cuda ]] || test=("$here/bin/example_warp_cuda_test")
    (
      begun=$SECONDS outcome=passed
      OMP_NUM_THREADS=2 catch2 "${test[@]}" >"$out/conform.$name.log" 2>&1 || outcome=failed
      echo "| $name | $outcome | $((SECONDS - begun)) |"
      [[ $outcome == passed ]]
    ) &
    started+=($!)
  done
  for job in "${started[@]}"; do
    wait "$job" || status=1
  done
  return $status
}

# The package is too large for the archive.
package() {
  local folder=$out/../package
  mkdir -p "$folder"
  "$python" "$here/parts/export_layer.py" "$folder" --device "$device" &&
    "$torchlap" module "$folder/layer.pt2" --input "@$folder/input.npy" \
      --backends native,math,flash,efficient "$@"
}

run_part() {
  local own flags
  read -ra own <<<"--device $device $(printenv "FLAGS_$1")"
  # Left to itself, a study takes up to 30 s for each workload on which the backends tie.
  read -ra flags <<<"--budget 3 ${FLAGS:-} ${own[*]}"
  case $1 in
    backends) "$torchlap" backends --device "$device" ;;
    selftest) "$torchlap" selftest "${own[@]}" ;;
    tests) catch2 "$here/bin/test_gpu" '~[conformance]' ;;
    conform) conform ;;
    generate | triton | compiled | quality | swaps | explain) "$python" "$here/parts/studies.py" "$1" "${flags[@]}" --out "$out/$1" ;;
    pairing) "$python" "$here/parts/calibrate_pairing.py" "$out/$1" "${own[@]}" ;;
    triton_conform) "$python" "$here/parts/triton_attention.py" "${own[@]:1}" ;;
    package) package "${flags[@]}" --out "$out/$1" ;;
    layers) "$python" "$here/peers/layer_check.py" --random-weights "${own[@]}" ;;
    do_bench) "$python" "$here/peers/do_bench.py" --torchlap "$torchlap" ;;
    llm) "$torchlap" llm "${gpt2[@]}" "${flags[@]}" --out "$out/$1" ;;
    llm_compiled) "$torchlap" llm "${gpt2[@]}" --compile "${flags[@]}" --out "$out/$1" ;;
    diffusion) "$torchlap" diffusion --model full --steps 4 "${flags[@]}" --out "$out/$1" ;;
    batching) "$torchlap" batching "${gpt2[@]}" --samples 50 "${flags[@]}" --out "$out/$1" ;;
    transformers) "$python" "$here/peers/same_shapes.py" "$out/llm" --config "$here/gpt2" ;;
    diffusers) "$python" "$here/peers/same_shapes.py" "$out/diffusion" ;;
    *)
      echo "run.sh: no part '$1'; there are: backends ${all_parts[*]}" >&2
      return 2
      ;;
  esac
}

# --part NAME FOLDER: how this script runs one part under a time limit.
if [[ ${1:-} == --part ]]; then
  out=$3
  trap : TERM # timeout kills what is stuck only if this shell outlives its first signal
  run_part "$2"
  exit
fi

# What a part has to show, in Markdown.
section() {
  printf '\n## %s\n\n' "$1"
  if [[ -f $out/$1/results.md ]]; then
    sed -e '/^!\[/d' -e 's/^#/###/' "$out/$1/results.md"
  elif grep -q '^|' "$out/$1.log"; then
    cat "$out/$1.log"
    [[ $1 != conform ]] || printf '\n~~~text\n%s\n~~~\n' "$(cd "$out" && tail -n 12 conform.*.log)"
  else
    printf '~~~text\n%s\n~~~\n' "$(tail -n 40 "$out/$1.log")"
  fi
}

parts_table() {
  printf '\n| Part | Outcome | Seconds |\n|---|---|--:|\n%s' "$rows"
}

# Written again after each part, so that a run which is cut short still has both.
write_results() {
  {
    sed -n '1s/^Attention backends on/# torchlap on/p' "$out/backends.log"
    parts_table
    local name
    for name in "$@" backends; do
      section "$name"
    done
  } >"$results/summary.md"
  tar -C "$work" -czf "$work/results.tar.gz" results && mv "$work/results.tar.gz" "$results"
}

results=${OUT:-$PWD/bundle-results}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=$work/results
mkdir -p "$results" "$out"
# What earlier runs left is kept, and the parts that set a peer beside one of ours read it.
[[ ! -f $results/results.tar.gz ]] || tar -C "$work" -xzf "$results/results.tar.gz"
rows=
if ! run_part backends 2>&1 | tee "$out/backends.log"; then
  write_results
  echo "run.sh: nothing can run on $device; DEVICE=cpu asks for the CPU" >&2
  exit 2
fi

parts=("$@")
if (($# == 0)); then
  parts=("${default_parts[@]}")
elif [[ $1 == all ]]; then
  parts=("${all_parts[@]}")
fi
ended=()
failed=()
for part in "${parts[@]}"; do
  echo "== $part"
  start=$SECONDS
  limit=$(($# > 0 ? 570 : ${ends_by[$part]:-0} - start))
  rm -rf "${out:?}/$part"
  timeout --kill-after=5 "$((limit > 0 ? limit : 1))" "$BASH" "${BASH_SOURCE[0]}" --part "$part" "$out" 2>&1 | tee "$out/$part.log"
  case $? in
    0) outcome=passed ;;
    77) outcome="not installed" ;;
    124 | 137) outcome="out of time" failed+=("$part") ;;
    *) outcome=failed failed+=("$part") ;;
  esac
  rows+="| \`$part\` | $outcome | $((SECONDS - start)) |"$'\n'
  ended+=("$part")
  write_results "${ended[@]}"
done
# The table comes once more, since a remote run may bring back only the end of its output.
cat "$results/summary.md"
parts_table
echo "== after $SECONDS s, ${#failed[@]} of ${#parts[@]} parts failed${failed[*]:+: ${failed[*]}}; see $results"
((${#failed[@]} == 0))
