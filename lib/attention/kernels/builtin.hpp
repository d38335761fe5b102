#pragma once

#include <filesystem>
#include <set>

#include "attention/shapes.hpp"

namespace c10 {
class OperatorHandle;
struct IValue;
}  // namespace c10

namespace torchlap::attention::detail {

using Planner = Attend (*)(const Problem&);

/// Plans with the function for the problem's device, and declines where there is none.
std::function<Attend(const Problem&)> by_device(Planner cpu, Planner cuda);

Attend plan_native(const Problem& bhsd);
struct BoundPlanner;

struct PlanFacts {
  /// The built-in kernel that it plans, or "".
  std::string builtin{};
  /// Whether it calls a function with the arguments of scaled_dot_product_attention.
  bool sdpa_signature = false;
  /// Set if it calls a function whose arguments are bound by their names.
  std::shared_ptr<const BoundPlanner> bound{};
};

PlanFunction with_facts(PlanFunction plan, PlanFacts facts);
/// All empty for a user's own function.
const PlanFacts& facts_of(const Kernel& kernel);

bool is_native(const Kernel& kernel);
bool is_builtin(const Kernel& kernel);

Attend plan_math(const Problem& bhsd);
/// `math` with a softcap, sinks or a log-sum-exp, which libtorch's operator lacks.
Attend plan_math_with_features(const Problem& bhsd);
Attend plan_cpu_flash(const Problem& bhsd);
Attend plan_cpu_flash_varlen(const Problem& varlen);  ///< Or paged, which it gathers

// These only map arguments onto operators, whatever the device, so stand-ins can test them.
Attend plan_cuda_flash(const Problem& problem);  ///< BHSD, varlen or paged
Attend plan_efficient(const Problem& bshd);
Attend plan_cudnn(const Problem& bhsd);

/// Whether this libtorch's FlashAttention has the argument.
bool flash_takes_block_table();

Attend plan_hub_flash(const Problem& problem);  ///< BHSD, varlen or paged
/// The library that the kernel would load with these parameters, if it is one of the Hub's and has
/// one here.
std::optional<std::filesystem::path> hub_library_of(const std::optional<Kernel>& kernel,
                                                    const Params& params, at::Device device);

std::optional<Kernel> find_loaded_kernel(const std::string& name);
/// Whether the kernel has the signature of scaled_dot_product_attention, and so is given windows
/// and bottom-right alignment as a mask.
bool has_sdpa_signature(const Kernel& kernel);

/// Calls the operator with the three tensors in place of its first arguments, and gives its first
/// result.
at::Tensor call_boxed(const c10::OperatorHandle& handle, std::vector<c10::IValue> arguments,
                      const at::Tensor& q, const at::Tensor& k, const at::Tensor& v);
bool needs_gradient(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v);
/// Turns an operator's "not on this device" and "not on this GPU" errors into Unsupported.
Attend declining(Attend attend);
/// CUDA's kernels load 16 bytes at a time.
inline constexpr std::int64_t kCudaAlignment = 8;
/// Throws Unsupported unless the problem is fp16 or bf16, with heads of at most 256.
void require_half_heads(const Problem& problem, std::string_view kernel);
/// For operators that need one head size for all three tensors, a multiple of `multiple` and
/// contiguous. Pads with zeros, which changes no score if `attend` is given the problem's scale.
/// Strides and addresses are multiples too.
Attend with_padded_heads(const Problem& problem, std::int64_t multiple, Attend attend);

}  // namespace torchlap::attention::detail
