#!/usr/bin/env bash
# Runs torchlap's GPU checks on a machine that has only the torch 2.11.0+cu130 wheel.
#
#   ./run.sh [PART...]
#
# With no part: the most telling ones, within 9 minutes in all. "all" is every part. A part that is
# named has over 9 minutes of its own, and one that fails does not stop the next.
#
#   OUT     Where logs, reports and summary.md go (default: ./bundle-results)
#   PYTHON  The interpreter that has the wheel
#   DEVICE  cuda (the default), cuda:N or cpu
#   FLAGS   More flags for the parts that measure a model. FLAGS_llm has those for that part
#           alone, and likewise for the others and for selftest
set -uo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
out=${OUT:-$PWD/bundle-results}
python=${PYTHON:-python3}
device=${DEVICE:-cuda}

default_parts=(selftest tests conform do_bench llm diffusion transformers diffusers)
all_parts=("${default_parts[@]}" llm_compiled batching)
# The second of a default run by which each must end. What one leaves, the next has.
declare -A ends_by=([selftest]=50 [tests]=110 [conform]=210 [do_bench]=250 [llm]=350
  [diffusion]=460 [transformers]=490 [diffusers]=530)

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
  "$@" || { (($? == 4)) && [[ $device == cpu ]]; }
}

run_part() {
  local own flags
  read -ra own <<<"--device $device $(printenv "FLAGS_$1")"
  read -ra flags <<<"${FLAGS:-} ${own[*]}"
  case $1 in
    backends) "$torchlap" backends --device "$device" ;;
    selftest) "$torchlap" selftest "${own[@]}" ;;
    tests) catch2 "$here/bin/test_gpu" '~[conformance]' ;;
    conform)
      local status=0
      catch2 "$here/bin/test_gpu" '[conformance]' || status=1
      catch2 "$here/bin/example_warp_cuda_test" || status=1
      return $status
      ;;
    do_bench) "$python" "$here/peers/do_bench.py" --torchlap "$torchlap" ;;
    llm) "$torchlap" llm "${gpt2[@]}" "${flags[@]}" --out "$out/$1" ;;
    llm_compiled) "$torchlap" llm "${gpt2[@]}" --compile "${flags[@]}" --out "$out/$1" ;;
    diffusion) "$torchlap" diffusion --model full "${flags[@]}" --out "$out/$1" ;;
    batching) "$torchlap" batching "${gpt2[@]}" --samples 50 "${flags[@]}" --out "$out/$1" ;;
    transformers) "$python" "$here/peers/same_shapes.py" "$out/llm" --config "$here/gpt2" ;;
    diffusers) "$python" "$here/peers/same_shapes.py" "$out/diffusion" ;;
    *)
      echo "run.sh: no part '$1'; there are: backends ${all_parts[*]}" >&2
      return 2
      ;;
  esac
}

if [[ ${1:-} == --part ]]; then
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
  else
    printf '~~~text\n%s\n~~~\n' "$(tail -n 40 "$out/$1.log")"
  fi
}

# Written again after each part, so that a run which is cut short still has one.
write_summary() {
  {
    sed -n '1s/^Attention backends on/# torchlap on/p' "$out/backends.log"
    printf '\n| Part | Outcome | Seconds |\n|---|---|--:|\n%s' "$rows"
    local name
    for name in "$@" backends; do
      section "$name"
    done
  } >"$out/summary.md"
}

mkdir -p "$out"
rows=
if ! run_part backends 2>&1 | tee "$out/backends.log"; then
  write_summary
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
  rm -f "$out/$part/results.md" "$out/$part/results.json"
  timeout --kill-after=5 "$((limit > 0 ? limit : 1))" "$BASH" "${BASH_SOURCE[0]}" --part "$part" 2>&1 | tee "$out/$part.log"
  case $? in
    0) outcome=passed ;;
    77) outcome="not installed" ;;
    124 | 137) outcome="out of time" failed+=("$part") ;;
    *) outcome=failed failed+=("$part") ;;
  esac
  rows+="| \`$part\` | $outcome | $((SECONDS - start)) |"$'\n'
  ended+=("$part")
  write_summary "${ended[@]}"
done
echo "== after $SECONDS s, ${#failed[@]} of ${#parts[@]} parts failed${failed[*]:+: ${failed[*]}}; see $out/summary.md"
((${#failed[@]} == 0))
