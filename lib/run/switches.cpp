#include "run/switches.hpp"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <array>

namespace torchlap::detail {
namespace {

struct Switch {
  const char* name;
  int (*get)();
  void (*set)(int);
};

template <bool (at::Context::*Get)() const, void (at::Context::*Set)(bool)>
constexpr Switch flag(const char* name) {
  return {name, [] { return static_cast<int>((at::globalContext().*Get)()); },
          [](int value) { (at::globalContext().*Set)(value != 0); }};
}

template <at::Float32Op Op, void (at::Context::*Set)(bool)>
constexpr Switch tf32(const char* name) {
  return {
      name,
      [] {
        return static_cast<int>(at::globalContext().float32Precision(
                                    at::Float32Backend::CUDA, Op) == at::Float32Precision::TF32);
      },
      [](int value) { (at::globalContext().*Set)(value != 0); }};
}

using at::Context;
constexpr std::array kSwitches{
    flag<&Context::userEnabledMkldnn, &Context::setUserEnabledMkldnn>("mkldnn.enabled"),
    flag<&Context::userEnabledCuDNN, &Context::setUserEnabledCuDNN>("cudnn.enabled"),
    flag<&Context::benchmarkCuDNN, &Context::setBenchmarkCuDNN>("cudnn.benchmark"),
    flag<&Context::deterministicCuDNN, &Context::setDeterministicCuDNN>("cudnn.deterministic"),
    flag<&Context::userEnabledFlashSDP, &Context::setSDPUseFlash>("flash_sdp"),
    flag<&Context::userEnabledMemEfficientSDP, &Context::setSDPUseMemEfficient>(
        "mem_efficient_sdp"),
    flag<&Context::userEnabledMathSDP, &Context::setSDPUseMath>("math_sdp"),
    flag<&Context::userEnabledCuDNNSDP, &Context::setSDPUseCuDNN>("cudnn_sdp"),
    tf32<at::Float32Op::MATMUL, &Context::setAllowTF32CuBLAS>("matmul.allow_tf32"),
    tf32<at::Float32Op::CONV, &Context::setAllowTF32CuDNN>("cudnn.allow_tf32"),
    Switch{"deterministic_algorithms",
           [] { return static_cast<int>(at::globalContext().deterministicAlgorithms()); },
           [](int value) { at::globalContext().setDeterministicAlgorithms(value != 0, false); }},
    Switch{"num_threads", [] { return at::get_num_threads(); },
           [](int value) { at::set_num_threads(value); }}};

}  // namespace

Switches read_switches() {
  Switches values;
  for (const Switch& one : kSwitches) {
    values.push_back(one.get());
  }
  return values;
}

std::vector<std::string> restore_switches(const Switches& before, const Switches& applied) {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < applied.size(); ++i) {
    if (const Switch& one = kSwitches.at(i); applied[i] != before[i] && one.get() == applied[i]) {
      one.set(before[i]);
      names.emplace_back(one.name);
    }
  }
  return names;
}

}  // namespace torchlap::detail
