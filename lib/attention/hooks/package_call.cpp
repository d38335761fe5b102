#include "attention/hooks/package_call.hpp"

#include <ATen/ATen.h>
#include <ATen/ExpandUtils.h>
#include <fmt/format.h>
#include <torch/csrc/inductor/aoti_torch/utils.h>

#include <limits>

#include "attention/choice.hpp"
#include "attention/hooks/packages.hpp"
#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"
#include "calls/timed_run.hpp"
#include "core/strings.hpp"

namespace torchlap::attention::detail {
namespace {

std::atomic<std::int64_t> calls_without_scope{0};

const at::Tensor& tensor_of(AtenTensorHandle handle) {
  return *torch::aot_inductor::tensor_handle_to_tensor_pointer(handle);
}

Problem problem_of_call(const PackageCall& call) {
  const at::Tensor& q = tensor_of(call.query);
  const at::Tensor& k = tensor_of(call.key);
  const Causal alignment = call.op == FusedOperator::flash && q.size(2) != k.size(2)
                               ? Causal::bottom_right
                               : Causal::top_left;
  return {.device = q.device(),
          .dtype = q.scalar_type(),
          .batch = q.size(0),
          .heads = q.size(1),
          .kv_heads = k.size(1),
          .q_length = q.size(2),
          .kv_length = k.size(2),
          .head_dim = q.size(3),
          .value_dim = tensor_of(call.value).size(3),
          .causal = call.is_causal ? alignment : Causal::none,
          .scale = call.scale != nullptr ? std::optional(*call.scale) : std::nullopt,
          .mask = call.mask != nullptr ? compact_mask(tensor_of(*call.mask)) : at::Tensor()};
}

/// Why a kernel other than `native` cannot take the call, or "".
std::string why_declined(const PackageCall& call, const Kernel& kernel) {
  if (call.dropout != 0) {
    return "the package asks for dropout, which only native takes; was it exported in training "
           "mode?";
  }
  if (call.wants_debug_mask) {
    return "the package asks for attention's debug mask, which only native gives";
  }
  const bool is_double = tensor_of(call.query).scalar_type() == at::kDouble;
  if (call.log_sum_exp == LogSumExpUse::unread || (kernel.features.log_sum_exp && !is_double)) {
    return "";
  }
  return fmt::format("{} attention's log-sum-exp, which {} does not give{}",
                     call.log_sum_exp == LogSumExpUse::read
                         ? "the package reads"
                         : "the package lacks its generated source, so it may read",
                     kernel.name, is_double ? " in fp64" : "");
}

/// The operator's own: they are compiled into the code that reads the output.
Indices compiled_strides(const PackageCall& call, at::IntArrayRef sizes) {
  if (call.op == FusedOperator::efficient) {
    return {sizes[2] * sizes[1] * sizes[3], sizes[3], sizes[1] * sizes[3], 1};
  }
  return at::infer_dense_strides(sizes, tensor_of(call.query).strides());
}

/// A package writes over an output once it has read it, so a kernel must not keep it.
bool is_unshared(const at::Tensor& tensor) {
  const bool is_view = tensor.is_view();
  return tensor.use_count() == 1 && tensor.storage().resizable() &&
         tensor.storage().use_count() == (is_view ? 2U : 1U) &&
         (!is_view || tensor._base().use_count() == 1);
}

/// The output itself if the compiled code can take it, or else a copy.
at::Tensor as_compiled(at::Tensor output, const PackageCall& call, const Problem& problem) {
  const at::DimVector sizes = query_sizes(problem, value_dim_of(problem));
  if (!output.defined() || output.sizes() != at::IntArrayRef(sizes)) {
    throw Error(fmt::format("the kernel's output has the wrong shape ({})", describe(problem)));
  }
  const Indices strides = compiled_strides(call, sizes);
  bool fits = output.scalar_type() == problem.dtype && output.device() == problem.device &&
              output.storage_offset() == 0 && is_unshared(output);
  for (std::int64_t d = 0; d < output.dim(); ++d) {
    fits = fits && (sizes[d] == 1 || output.stride(d) == strides[d]);
  }
  if (fits) {
    return output;
  }
  return at::empty_strided(sizes, strides, options_of(problem)).copy_(output);
}

/// As the operator returns it. The first `q_length` places of its third dimension hold values.
at::Tensor compiled_log_sum_exp(FusedOperator op, const Problem& problem) {
  const at::TensorOptions options = options_of(problem).dtype(at::kFloat);
  const std::int64_t rows = problem.q_length;
  switch (op) {
    case FusedOperator::cpu_flash:
      return at::empty({problem.batch, rows, problem.heads}, options).transpose(1, 2);
    case FusedOperator::efficient:
      return at::full({problem.batch, problem.heads, (rows + 31) / 32 * 32},
                      std::numeric_limits<double>::infinity(), options);
    case FusedOperator::cudnn:
      return at::empty({problem.batch, problem.heads, rows, 1}, options);
    default:
      return at::empty({problem.batch, problem.heads, rows}, options);
  }
}

/// For a query that sees no key a kernel gives -inf, and the package expects the operator's value.
void mark_empty_rows(const at::Tensor& log_sum_exp, FusedOperator op) {
  if (op != FusedOperator::cudnn) {
    const double empty = op == FusedOperator::flash ? std::numeric_limits<double>::infinity() : 0;
    log_sum_exp.masked_fill_(log_sum_exp.isneginf(), empty);
  }
}

Tensors run_own(const PackageCall& call, OwnCall own, at::Tensor q, at::Tensor k, at::Tensor v) {
  using torch::aot_inductor::tensor_pointer_to_tensor_handle;
  if (own(tensor_pointer_to_tensor_handle(&q), tensor_pointer_to_tensor_handle(&k),
          tensor_pointer_to_tensor_handle(&v)) != AOTI_TORCH_SUCCESS) {
    throw Error("libtorch's attention operator failed");
  }
  if (auto* choices = torchlap::detail::NativeChoices::current()) {
    constexpr std::array kNames{"flash", "flash", "efficient", "cudnn"};
    choices->names.insert(kNames.at(static_cast<std::size_t>(call.op)));
  }
  Tensors results(call.results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (call.results[i] != nullptr) {
      results[i] = tensor_of(*call.results[i]);
      aoti_torch_delete_tensor_object(*call.results[i]);
    }
  }
  return results;
}

/// One tensor for each of `call.results`. Those that the package does not read are undefined, so
/// that a read would fail and not give a wrong value.
Tensors run_on_choice(const Selection& choice, const PackageCall& call, OwnCall own) {
  // The package's own call goes below the dispatcher, where autocast does not reach.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  Problem problem = problem_of_call(call);
  Tensors results(call.results.size());
  if (call.log_sum_exp != LogSumExpUse::unread && !choice->is_native) {
    results[1] = compiled_log_sum_exp(call.op, problem);
    problem.log_sum_exp = call.op == FusedOperator::cudnn
                              ? results[1].squeeze(3)
                              : results[1].narrow(2, 0, problem.q_length);
  }
  // Only the first call is the package's. An audit makes more, on tensors of its own.
  Tensors own_results;
  const auto as_native = [&](const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    const Tensors latest = run_own(call, own, q, k, v);
    if (own_results.empty()) {
      own_results = latest;
    }
    return latest.front();
  };
  at::Tensor output = plan_on(choice, problem, as_native)(
      tensor_of(call.query), tensor_of(call.key), tensor_of(call.value));
  if (!own_results.empty()) {
    return own_results;
  }
  results[0] = as_compiled(std::move(output), call, problem);
  if (results[1].defined()) {
    mark_empty_rows(results[1], call.op);
  }
  return results;
}

void hand_back(const PackageCall& call, Tensors results) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (call.results[i] != nullptr) {
      *call.results[i] = torch::aot_inductor::new_tensor_handle(std::move(results[i]));
    }
  }
}

}  // namespace

std::int64_t package_calls_without_scope() { return calls_without_scope; }

AOTITorchError take_package_call(const PackageCall& call, OwnCall own) {
  const torchlap::detail::TimedCall timed(
      kAttentionKind, part_of_run(tensor_of(call.query).size(2), call.is_causal));
  const Selection choice = current_selection();
  if (!choice) {
    calls_without_scope.fetch_add(is_accounted_for() ? 0 : 1, std::memory_order_relaxed);
    return own(call.query, call.key, call.value);
  }
  const bool native = choice->is_native;
  if (native && (!choice->observer || call.dropout != 0 || call.wants_debug_mask)) {
    choice->calls.fetch_add(1, std::memory_order_relaxed);
    if (call.dropout != 0) {
      choice->had_dropout = true;
    }
    const InsideKernel inside;
    return own(call.query, call.key, call.value);
  }
  if (const std::string reason = native ? "" : why_declined(call, choice->kernel);
      !reason.empty()) {
    choice->decline(reason);
  }
  // The package passes on only that the call failed.
  choice->attempt([&] { hand_back(call, run_on_choice(choice, call, own)); });
  return AOTI_TORCH_SUCCESS;
}

}  // namespace torchlap::attention::detail
