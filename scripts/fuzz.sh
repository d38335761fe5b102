#!/usr/bin/env bash
# Builds the entries of tests/fuzz with libFuzzer, ASan and UBSan, and fuzzes them one at a time.
# Usage: ./dev fuzz [SECONDS [ENTRY...]]
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
seconds=${1:-20}
entries=("${@:2}")
((${#entries[@]})) || mapfile -t entries < <(ls tests/fuzz/seeds)
out=build/fuzz
clang=("$TORCHLAP_LINTERS/clang++" -std=c++20 -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS
  '-fsanitize=fuzzer,address,undefined' -fno-sanitize-recover=all)
mkdir -p "$out"

# compile NAME SOURCE...: as one file, so that the JSON library is compiled once for all of them.
objects=()
compile() {
  printf '#include "%s"\n' "${@:2}" >"$out/$1.cpp"
  ${CMAKE_CXX_COMPILER_LAUNCHER:-} "${clang[@]}" -I. -Iinclude -Ilib -Itests -DTORCHLAP_COMPILER='""' \
    -isystem "$CMAKE_PREFIX_PATH/include" -c "$out/$1.cpp" -o "$out/$1.o"
  objects+=("$out/$1.o")
}

# None of these computes with libtorch, though some name its types.
compile core lib/core/{code_record,csv_records,csv_table,decode_text,digest,files,json,machine,params,process,secrets,strings,unicode,version}.cpp
compile quantities lib/core/quantities.cpp
compile results lib/results/*.cpp
compile schedule lib/schedule/*.cpp
compile models lib/models/tokenizer/*.cpp lib/models/llm/prompt*.cpp
compile tensors lib/tensors/{dtypes,input_spec,npy,safetensors}.cpp
compile cases lib/attention/cases/{case,parse}.cpp lib/pipelines/cases/*.cpp
mapfile -t sources < <(find tests/fuzz -name '*.cpp' ! -name '*_test.cpp' | sort)
compile entries "${sources[@]}"
"${clang[@]}" "${objects[@]}" -o "$out/fuzzer" -L"$CMAKE_PREFIX_PATH/lib" \
  -Wl,-rpath,"$CMAKE_PREFIX_PATH/lib" -lfmt -lcsv -lpcre2-8 -lutf8proc -liconv -lc10

status=0
for entry in "${entries[@]}"; do
  mkdir -p "$out/corpus/$entry"
  if TORCHLAP_FUZZ=$entry "$out/fuzzer" -max_total_time="$seconds" -timeout=10 -max_len=8192 -print_funcs=0 \
    -artifact_prefix="$out/$entry-" "$out/corpus/$entry" "tests/fuzz/seeds/$entry" \
    >"$out/$entry.log" 2>&1; then
    echo "$entry: $(tail -n 1 "$out/$entry.log")"
  else
    echo "$entry: failed; the whole report is in $out/$entry.log"
    grep -v '^#[0-9]' "$out/$entry.log" | tail -n 40 | cut -c -200
    status=1
  fi
done
exit "$status"
