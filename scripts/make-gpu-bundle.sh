#!/usr/bin/env bash
# make-gpu-bundle.sh BUILD ARCHIVE: packs the cuda lane's programs and Python package, with every
# library that they need but for the torch wheel's, the driver's and the C library's.
set -euo pipefail
build=$1
archive=$2
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
limit=50000000

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
bundle=$stage/torchlap-gpu-bundle
mkdir -p "$bundle"/{bin,lib,peers,python}

cp -r "$root/bench/gpu_bundle/." "$root/LICENSE" "$bundle"
cp "$root"/bench/peers/{do_bench,same_shapes,llm_common,diffusion,layer_check}.py "$bundle/peers"
cp "$build"/bin/{torchlap,test_gpu,example_warp_cuda_test} "$bundle/bin"
cp -rL "$build/python/torchlap" "$bundle/python"
find "$bundle" -name __pycache__ -prune -exec rm -r {} +
binaries=("$bundle"/bin/* "$bundle"/python/torchlap/*.so)
ldd "${binaries[@]}" |
  awk '$2 == "=>" && $3 ~ /^\// && $3 !~ /site-packages/ &&
    $1 !~ /^lib(c|m|dl|rt|util|pthread|resolv|cuda|gomp)\.so/ { print $1, $3 }' |
  sort -u |
  while read -r name path; do
    cp -L "$path" "$bundle/lib/$name"
  done
for file in "${binaries[@]}" "$bundle"/lib/*; do
  strip --strip-unneeded "$file"
  patchelf --remove-rpath "$file"
done

unpacked=$(du -sb "$bundle" | cut -f1)
if ((unpacked > limit)); then
  echo "the bundle has $unpacked bytes, and its limit is $limit" >&2
  exit 1
fi
tar -C "$stage" -czf "$archive" torchlap-gpu-bundle
DEVICE=cpu "$bundle/run.sh" --part backends "$stage" >/dev/null
echo "$archive: $(($(stat -c %s "$archive") / 1000000)) MB, $((unpacked / 1000000)) MB unpacked"
