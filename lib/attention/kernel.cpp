#include "torchlap/attention/kernel.hpp"

#include <ATen/ATen.h>

#include <algorithm>

#include "attention/adapters.hpp"
#include "attention/kernels/builtin.hpp"

namespace torchlap::attention {
namespace {

std::vector<Kernel> make_builtin_kernels() {
  std::vector<Kernel> kernels{
      {"native", detail::plan_native, {Layout::bhsd}, {.large_heads = true}},
      {"math",
       detail::plan_math,
       {Layout::bhsd},
       {.softcap = true,
        .sinks = true,
        .log_sum_exp = true,
        .large_heads = true,
        .two_sided_windows = true}},
      {"flash",
       detail::by_device(detail::plan_cpu_flash, detail::plan_cuda_flash),
       {Layout::bhsd},
       {.large_heads = true}},
      {"flash_varlen",
       detail::by_device(detail::plan_cpu_flash_varlen, detail::plan_cuda_flash),
       detail::flash_takes_block_table() && at::hasCUDA()
           ? std::vector{Layout::varlen, Layout::paged}
           : std::vector{Layout::varlen},
       {.large_heads = true}},
      {"efficient", detail::by_device(nullptr, detail::plan_efficient), {Layout::bshd}},
      {"cudnn", detail::by_device(nullptr, detail::plan_cudnn)},
      {"flash_hub", detail::plan_hub_flash},
      {"flash_varlen_hub", detail::plan_hub_flash, {Layout::varlen, Layout::paged}},
  };
  for (Kernel& kernel : kernels) {
    kernel.plan = detail::with_facts(kernel.plan, {.builtin = kernel.name});
  }
  return kernels;
}

const std::vector<Kernel>& builtin_kernels() {
  static const std::vector<Kernel> kernels = make_builtin_kernels();
  return kernels;
}

/// The names that xformers, transformers and diffusers users know.
std::string without_alias(const std::string& name) {
  for (const auto& [alias, kernel] : {std::pair{"xformers", "efficient"},
                                      {"sdpa", "native"},
                                      {"eager", "math"},
                                      {"flash_attention_2", "flash_varlen"}}) {
    if (name == alias) {
      return kernel;
    }
  }
  return name;
}

bool attends_nothing(const Problem& problem) {
  if (detail::is_dense(problem.layout)) {
    return problem.batch == 0 || problem.q_length == 0 || problem.kv_length == 0;
  }
  return problem.q_offsets.back() == 0 || problem.kv_offsets.back() == 0;
}

Attend plan_in_any_layout(const Kernel& kernel, const Problem& problem) {
  const auto takes = [&](Layout layout) { return std::ranges::count(kernel.layouts, layout) > 0; };
  const bool takes_dense = takes(Layout::bhsd) || takes(Layout::bshd);
  if (attends_nothing(problem)) {
    return [problem](const at::Tensor& q, const at::Tensor&, const at::Tensor&) {
      detail::reset_log_sum_exp(problem);
      return at::zeros(detail::query_sizes(problem, detail::value_dim_of(problem)), q.options());
    };
  }
  if (takes(problem.layout)) {
    return kernel.plan(problem);
  }
  if (detail::is_dense(problem.layout)) {
    return takes_dense ? detail::transposed(kernel, problem) : detail::packed(kernel, problem);
  }
  if (takes(Layout::varlen)) {
    return detail::gathered(kernel, problem);
  }
  return takes(Layout::paged) ? detail::in_pages(kernel, problem) : detail::padded(kernel, problem);
}

}  // namespace

Attend plan(const Kernel& kernel, const Problem& problem) {
  if (!kernel.plan || kernel.layouts.empty()) {
    throw InputError("the kernel '" + kernel.name + "' needs a plan function and a layout");
  }
  detail::validate(problem);
  detail::require_features(kernel, problem);
  return [problem, attend = plan_in_any_layout(kernel, problem)](
             const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    detail::validate(problem, q, k, v);
    return attend(q, k, v);
  };
}

PlanFunction detail::with_facts(PlanFunction plan, PlanFacts facts) {
  plan.facts = std::make_shared<const PlanFacts>(std::move(facts));
  return plan;
}

const detail::PlanFacts& detail::facts_of(const Kernel& kernel) {
  static const PlanFacts none;
  return kernel.plan.facts ? *kernel.plan.facts : none;
}

bool detail::is_native(const Kernel& kernel) { return facts_of(kernel).builtin == "native"; }
bool detail::is_builtin(const Kernel& kernel) { return !facts_of(kernel).builtin.empty(); }

std::vector<std::string> kernel_names() {
  std::vector<std::string> names(builtin_kernels().size());
  std::ranges::transform(builtin_kernels(), names.begin(), &Kernel::name);
  return names;
}

std::optional<Kernel> find_kernel(const std::string& name) {
  const auto found = std::ranges::find(builtin_kernels(), without_alias(name), &Kernel::name);
  if (found != builtin_kernels().end()) {
    return *found;
  }
  return detail::find_loaded_kernel(name);
}

}  // namespace torchlap::attention
