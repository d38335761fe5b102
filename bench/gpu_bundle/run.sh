#!/usr/bin/env bash
# Runs torchlap's GPU checks on a machine that has only the torch 2.11.0+cu130 wheel.
#
#   ./run.sh [PART...]
#
# With no part: tests and llm. "all" is every part. Each part ends within 10 minutes, and a part that
# fails does not stop the next. Results go to $OUT (default: ./bundle-results). PYTHON names the
# interpreter that has the wheel.
set -uo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
out=${OUT:-$PWD/bundle-results}
python=${PYTHON:-python3}
all_parts=(backends tests llm conform selftest do_bench diffusion batching)

site=$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").origin.rsplit("/", 2)[0])') || {
  echo "run.sh: $python has no torch; set PYTHON" >&2
  exit 2
}
libraries=$here/lib:$site/torch/lib$(printf ':%s' "$site"/nvidia/*/lib)
export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
torchlap=$here/bin/torchlap

# The real GPT-2 if it is in the cache, or else its shapes with seeded weights.
gpt2=(--checkpoint openai-community/gpt2)
if ! compgen -G "${HF_HOME:-$HOME/.cache/huggingface}/hub/models--openai-community--gpt2/snapshots/*/model.safetensors" >/dev/null; then
  gpt2=(--checkpoint "$here/gpt2" --random-weights)
fi
export HF_HUB_OFFLINE=1

# Catch2 exits with 4 when every test was skipped, as they are with no GPU.
catch2() {
  "$@" || (($? == 4))
}

run_part() {
  case $1 in
    backends) "$torchlap" backends ;;
    tests)
      local status=0 program
      for program in "$here"/bin/{test_gpu,example_*}; do
        catch2 "$program" '~[conformance]' || status=1
      done
      return $status
      ;;
    llm) "$torchlap" llm "${gpt2[@]}" --backends native,math,flash,flash_varlen,efficient,cudnn --out "$out/llm" ;;
    conform) catch2 "$here/bin/test_gpu" '[conformance]' ;;
    selftest) "$torchlap" selftest ;;
    do_bench) "$python" "$here/do_bench.py" --torchlap "$torchlap" ;;
    diffusion) "$torchlap" diffusion --model full --out "$out/diffusion" ;;
    batching) "$torchlap" batching "${gpt2[@]}" --samples 50 --out "$out/batching" ;;
    *)
      echo "run.sh: no part '$1'; there are: ${all_parts[*]}" >&2
      return 2
      ;;
  esac
}

if [[ ${1:-} == --part ]]; then
  run_part "$2"
  exit
fi

parts=("$@")
limit=570
if (($# == 0)); then
  parts=(tests llm)
  limit=285
elif [[ $1 == all ]]; then
  parts=("${all_parts[@]}")
fi
mkdir -p "$out"
failed=()
for part in "${parts[@]}"; do
  echo "== $part"
  timeout --kill-after=10 "$limit" "$BASH" "${BASH_SOURCE[0]}" --part "$part" 2>&1 | tee "$out/$part.log" || failed+=("$part")
done
echo "== $((${#parts[@]} - ${#failed[@]})) of ${#parts[@]} parts ended well after $SECONDS s${failed[*]:+; failed: ${failed[*]}}"
((${#failed[@]} == 0))
