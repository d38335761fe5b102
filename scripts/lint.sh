#!/usr/bin/env bash
# lint.sh lint|format. ./dev calls it with TORCHLAP_LINTERS set and both lanes configured.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tools=${TORCHLAP_LINTERS:?}

files() {
  git ls-files -z --cached --others --exclude-standard -- "$@" ':!tests/data'
}

if [[ $1 == format ]]; then
  files '*.cpp' '*.hpp' '*.cu' | xargs -0 "$tools/clang-format" -i
  "$tools/ruff" format .
  exit
fi

files '*.cpp' '*.hpp' '*.cu' | xargs -0 "$tools/clang-format" --dry-run --Werror
"$tools/ruff" format --check .
"$tools/ruff" check .
files '*.py' ':!tests' | xargs -0 "$tools/mypy"
files '*.sh' dev .ci/run | xargs -0 "$tools/shellcheck" --external-sources
python scripts/check_layers.py
python scripts/tidy.py --tools "$tools" --only "${2:-}" build/cpu build/cuda
