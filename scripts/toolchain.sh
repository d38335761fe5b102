# shellcheck shell=bash
# Makes and enters the toolchains of ./dev. Sets lane_prefix, lane_flags and jobs for it.
# shellcheck disable=SC2034

cache=${TORCHLAP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/torchlap}
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
conda=$(type -P micromamba mamba conda | head -n 1 || true)

# The old sysroot lets a wheel and the GPU bundle run wherever the torch wheel does.
conda_packages=(sysroot_linux-64=2.28 cmake ninja ccache pkg-config benchmark catch2 fmt
  nlohmann_json cli11 cairo xxhash pugixml pcre2 libutf8proc)
conda_libtorch=('libtorch=2.14.*=cpu*' 'pytorch-cpu=2.14.*')
# The GPU bundle's target has this torch and this transformers, under Python 3.12.
cuda_packages=(torch==2.11.0 'cuda-toolkit[nvcc,cccl,crt,nvvm,nvml]==13.0.2' numpy)
test_packages=(pytest pytest-xdist pillow scikit-build-core)
cuda_test_packages=(transformers==5.17.0)
reference_packages=(transformers==5.27.1 diffusers==0.43.0 accelerate psutil scipy scikit-image
  pandas torchao==0.18.0)
lint_packages=(clang-tools=22 clangxx=22 shellcheck ruff mypy)

# once STAMP COMMAND...: runs the command unless this very one has succeeded before.
once() {
  local stamp=$1
  shift
  mkdir -p "$cache"
  (
    flock 9
    if [[ $(cat "$stamp" 2>/dev/null) != "$*" ]]; then
      echo "dev: setting up ${stamp%/*} (${stamp##*.})" >&2
      "$@" >&2
      echo "$*" >"$stamp"
    fi
  ) 9>"$cache/lock"
}

make_conda_prefix() {
  rm -rf "$1"
  "$conda" create --yes --quiet --override-channels --channel conda-forge --prefix "$@"
}

# conda-forge has no CSV library, so this one is unpacked from apt's archive, which needs no root.
unpack_libcsv() (
  folder=$(mktemp -d)
  trap 'rm -rf "$folder"' EXIT
  cd "$folder" && mkdir partial || exit
  apt=(apt-get -qq -o Dir::State::Lists="$folder" -o Dir::Cache="$folder" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update || true # one broken source fails it, though the others were read
  "${apt[@]}" download libcsv3 libcsv-dev &&
    printf '%s\n' ./*.deb | xargs -I{} dpkg --extract {} . &&
    cp usr/include/csv.h "$1/include" && cp -P usr/lib/*/libcsv.so* "$1/lib" &&
    install -D usr/share/doc/libcsv3/copyright "$1/share/doc/libcsv/copyright" ||
    echo "dev: apt has no libcsv here, so CMake will fetch it"
)

pip_install() {
  PIP_ROOT_USER_ACTION=ignore python -m pip install --quiet --no-compile "$@"
}

make_venv() {
  if ! type -P c++ >/dev/null || ! python3 -m venv --clear "$1"; then
    echo "dev: install micromamba, mamba or conda; or a C++20 compiler and Python's venv" \
      "(docs/reference/building.md lists Debian's packages)" >&2
    return 1
  fi
}

# NVIDIA's wheels hold a whole toolkit, but for the unversioned names that a linker looks for.
install_with_toolkit() {
  pip_install "$@"
  local toolkit library
  toolkit=$(site_packages)/nvidia/cu13
  ln -sfn lib "$toolkit/lib64"
  for library in "$toolkit"/lib/*.so.*; do
    ln -sf "${library##*/}" "${library%.so.*}.so"
  done
}

site_packages() {
  python -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

# A CUDA libtorch, and the nvcc that the example kernel needs.
use_cuda_packages() {
  once "$lane_prefix/.wheel" install_with_toolkit "${cuda_packages[@]}"
  local site
  site=$(site_packages)
  export CUDA_HOME=$site/nvidia/cu13 CUDAARCHS=${CUDAARCHS:-90}
  export CUDACXX=$CUDA_HOME/bin/nvcc PATH=$CUDA_HOME/bin:$PATH
  export CMAKE_PREFIX_PATH=$site/torch:$CMAKE_PREFIX_PATH
}

enter_prefix() {
  export PATH=$lane_prefix/bin:$PATH CMAKE_PREFIX_PATH=$lane_prefix
  if type -P ccache >/dev/null; then
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_DIR=${CCACHE_DIR:-$cache/ccache}
    # These let checkouts share objects, those made with a precompiled header too.
    export CCACHE_BASEDIR=${root:?} CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1
    export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  fi
}

# enter_conda_prefix NAME GCC PYTHON PACKAGE...
enter_conda_prefix() {
  lane_prefix=$cache/$1
  once "$lane_prefix/.toolchain" make_conda_prefix "$lane_prefix" "gxx=$2" "${conda_packages[@]}" \
    "python=$3" pip "${@:4}"
  if type -P apt-get >/dev/null; then
    once "$lane_prefix/.libcsv" unpack_libcsv "$lane_prefix"
  fi
  export CC=$lane_prefix/bin/gcc CXX=$lane_prefix/bin/g++
  enter_prefix
}

# enter_lane cpu|cuda
enter_lane() {
  lane_flags=(-DTORCHLAP_WERROR=ON)
  if [[ -z $conda ]]; then
    lane_flags=()
    lane_prefix=$cache/venv
    once "$lane_prefix/.toolchain" make_venv "$lane_prefix"
    enter_prefix
    once "$lane_prefix/.tools" pip_install cmake ninja huggingface_hub
    use_cuda_packages
  elif [[ $1 == cuda ]]; then
    enter_conda_prefix cuda 15 3.12 huggingface_hub patchelf
    use_cuda_packages
    # The wheel would load the system's libstdc++, which can be too old for what this compiler builds.
    once "$lane_prefix/.libstdc++" patchelf --add-needed libstdc++.so.6 "$lane_prefix/bin/python"
  else
    enter_conda_prefix cpu 15 3.13 huggingface_hub "${conda_libtorch[@]}"
  fi
}

# enter_wheel_lane TORCH PYTHON, each a minor version. It has no CUDA but what torch brings. Its GCC
# is the oldest that torchlap supports, so that a wheel asks little of the system's libstdc++.
enter_wheel_lane() {
  require_conda "a wheel's compiler and libraries"
  enter_conda_prefix "wheel-$1-$2" 12 "$2" patchelf
  export LDFLAGS=-Wl,-rpath-link,$lane_prefix/lib # conda's later compilers add this themselves
  once "$lane_prefix/.wheel" pip_install "torch==$1.*" scikit-build-core wheel
}

add_test_packages() {
  local packages=("${test_packages[@]}")
  case $1 in
    cpu) packages+=("${reference_packages[@]}") ;;
    cuda) packages+=("${cuda_test_packages[@]}") ;;
  esac
  once "$lane_prefix/.tests-$1" pip_install "${packages[@]}"
}

require_conda() {
  if [[ -z $conda ]]; then
    echo "dev: $1 come from conda-forge; install micromamba, mamba or conda" >&2
    return 1
  fi
}

add_linters() {
  require_conda "the linters"
  once "$cache/lint/.toolchain" make_conda_prefix "$cache/lint" "${lint_packages[@]}"
  export TORCHLAP_LINTERS=$cache/lint/bin
}

add_doxygen() {
  require_conda "the documentation tools"
  once "$cache/docs/.toolchain" make_conda_prefix "$cache/docs" doxygen=1.18 python=3.13
  export PATH=$cache/docs/bin:$PATH
}

add_peers() {
  require_conda "the peers"
  add_test_packages cpu
  once "$lane_prefix/.peers" pip_install gguf
  once "$cache/peers/.toolchain" make_conda_prefix "$cache/peers" 'llama.cpp=*=cpu*'
  export TORCHLAP_LLAMA_CPP=$cache/peers/bin
}
