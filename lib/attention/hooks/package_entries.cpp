#include "attention/hooks/package_entries.hpp"

#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cuda.h>

#include <algorithm>

#include "attention/hooks/package_call.hpp"

namespace torchlap::attention::detail {
namespace {

using Handle = AtenTensorHandle;

// Every libtorch declares all four, so a signature that differs from ours does not compile.
using CpuFlashEntry = decltype(aoti_torch_cpu__scaled_dot_product_flash_attention_for_cpu);
using FlashEntry = decltype(aoti_torch_cuda__scaled_dot_product_flash_attention);
using EfficientEntry = decltype(aoti_torch_cuda__scaled_dot_product_efficient_attention);
using CudnnEntry = decltype(aoti_torch_cuda__scaled_dot_product_cudnn_attention);
constexpr auto kCpuFlashEntry = "aoti_torch_cpu__scaled_dot_product_flash_attention_for_cpu";
constexpr auto kFlashEntry = "aoti_torch_cuda__scaled_dot_product_flash_attention";
constexpr auto kEfficientEntry = "aoti_torch_cuda__scaled_dot_product_efficient_attention";
constexpr auto kCudnnEntry = "aoti_torch_cuda__scaled_dot_product_cudnn_attention";

/// By name, since only a CUDA libtorch defines CUDA's.
template <class Entry>
Entry* libtorch_entry(const char* name) {
  return reinterpret_cast<Entry*>(dlsym(RTLD_DEFAULT, name));
}

template <LogSumExpUse Use>
AOTITorchError cpu_flash_entry(Handle query, Handle key, Handle value, double dropout,
                               std::int32_t is_causal, Handle* mask, double* scale, Handle* output,
                               Handle* log_sum_exp) {
  static auto* const original = libtorch_entry<CpuFlashEntry>(kCpuFlashEntry);
  const std::array results{output, log_sum_exp};
  return take_package_call({FusedOperator::cpu_flash, Use, query, key, value, mask, dropout,
                            is_causal != 0, false, scale, results},
                           [&](Handle q, Handle k, Handle v) {
                             return original(q, k, v, dropout, is_causal, mask, scale, output,
                                             log_sum_exp);
                           });
}

// A package has put the lengths into `max_q` and `max_k` before its call.
template <LogSumExpUse Use>
AOTITorchError flash_entry(Handle query, Handle key, Handle value, double dropout,
                           std::int32_t is_causal, std::int32_t wants_debug_mask, double* scale,
                           Handle* output, Handle* log_sum_exp, Handle* q_offsets,
                           Handle* kv_offsets, std::int64_t* max_q, std::int64_t* max_k,
                           Handle* seed, Handle* offset, Handle* debug_mask) {
  static auto* const original = libtorch_entry<FlashEntry>(kFlashEntry);
  const std::array results{output, log_sum_exp, q_offsets, kv_offsets, seed, offset, debug_mask};
  return take_package_call({FusedOperator::flash, Use, query, key, value, nullptr, dropout,
                            is_causal != 0, wants_debug_mask != 0, scale, results},
                           [&](Handle q, Handle k, Handle v) {
                             return original(q, k, v, dropout, is_causal, wants_debug_mask, scale,
                                             output, log_sum_exp, q_offsets, kv_offsets, max_q,
                                             max_k, seed, offset, debug_mask);
                           });
}

template <LogSumExpUse Use>
AOTITorchError efficient_entry(Handle query, Handle key, Handle value, Handle* bias,
                               std::int32_t computes_log_sum_exp, double dropout,
                               std::int32_t is_causal, double* scale, Handle* output,
                               Handle* log_sum_exp, Handle* seed, Handle* offset) {
  static auto* const original = libtorch_entry<EfficientEntry>(kEfficientEntry);
  const LogSumExpUse use = computes_log_sum_exp != 0 ? Use : LogSumExpUse::unread;
  const std::array results{output, log_sum_exp, seed, offset};
  return take_package_call({FusedOperator::efficient, use, query, key, value, bias, dropout,
                            is_causal != 0, false, scale, results},
                           [&](Handle q, Handle k, Handle v) {
                             return original(q, k, v, bias, computes_log_sum_exp, dropout,
                                             is_causal, scale, output, log_sum_exp, seed, offset);
                           });
}

template <LogSumExpUse Use>
AOTITorchError cudnn_entry(Handle query, Handle key, Handle value, Handle* bias,
                           std::int32_t computes_log_sum_exp, double dropout,
                           std::int32_t is_causal, std::int32_t wants_debug_mask, double* scale,
                           Handle* output, Handle* log_sum_exp, Handle* q_offsets,
                           Handle* kv_offsets, std::int64_t* max_q, std::int64_t* max_k,
                           Handle* seed, Handle* offset, Handle* debug_mask) {
  static auto* const original = libtorch_entry<CudnnEntry>(kCudnnEntry);
  const LogSumExpUse use = computes_log_sum_exp != 0 ? Use : LogSumExpUse::unread;
  const std::array results{output, log_sum_exp, q_offsets, kv_offsets, seed, offset, debug_mask};
  return take_package_call({FusedOperator::cudnn, use, query, key, value, bias, dropout,
                            is_causal != 0, wants_debug_mask != 0, scale, results},
                           [&](Handle q, Handle k, Handle v) {
                             return original(q, k, v, bias, computes_log_sum_exp, dropout,
                                             is_causal, wants_debug_mask, scale, output,
                                             log_sum_exp, q_offsets, kv_offsets, max_q, max_k, seed,
                                             offset, debug_mask);
                           });
}

template <class Entry>
PackageEntry replaced_by(const char* name, Entry* if_unread, Entry* if_read, Entry* if_unknown) {
  return {name,
          {reinterpret_cast<void*>(if_unread), reinterpret_cast<void*>(if_read),
           reinterpret_cast<void*>(if_unknown)}};
}

}  // namespace

const PackageEntry* find_package_entry(std::string_view name) {
  constexpr auto kUnread = LogSumExpUse::unread;
  constexpr auto kRead = LogSumExpUse::read;
  constexpr auto kUnknown = LogSumExpUse::unknown;
  static const std::array entries{
      replaced_by<CpuFlashEntry>(kCpuFlashEntry, cpu_flash_entry<kUnread>, cpu_flash_entry<kRead>,
                                 cpu_flash_entry<kUnknown>),
      replaced_by<FlashEntry>(kFlashEntry, flash_entry<kUnread>, flash_entry<kRead>,
                              flash_entry<kUnknown>),
      replaced_by<EfficientEntry>(kEfficientEntry, efficient_entry<kUnread>, efficient_entry<kRead>,
                                  efficient_entry<kUnknown>),
      replaced_by<CudnnEntry>(kCudnnEntry, cudnn_entry<kUnread>, cudnn_entry<kRead>,
                              cudnn_entry<kUnknown>)};
  const auto found =
      std::ranges::find_if(entries, [&](const PackageEntry& entry) { return entry.name == name; });
  return found != entries.end() ? &*found : nullptr;
}

}  // namespace torchlap::attention::detail
