#include "attention/binding/bound_call.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "attention/binding/arguments.hpp"
#include "attention/binding/restate.hpp"
#include "attention/kernels/builtin.hpp"

namespace torchlap::attention::detail {
namespace {

/// One planned call of a function.
class BoundCall {
 public:
  BoundCall(std::shared_ptr<const BoundFunction> function, Causal align, const Problem& problem)
      : function_(std::move(function)),
        problem_(restate(binding(), align, problem)),
        arguments_(bind_arguments(binding(), problem_)),
        drops_keys_(problem_.kv_length < problem.kv_length),
        writes_output_(binding().writes_output()),
        sums_position_(problem.log_sum_exp.defined() ? binding().sums_position() : std::nullopt),
        batches_queries_(problem.layout == Layout::paged && !binding().takes_offsets()),
        lone_query_(binding().takes_one_query()) {}

  at::Tensor operator()(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) const {
    at::Tensor query = batches_queries_ ? q.unflatten(0, {problem_.batch, problem_.q_length}) : q;
    query = lone_query_ ? query.squeeze(0) : query;
    at::DimVector sizes(query.sizes());
    sizes.back() = v.size(-1);
    std::vector<c10::IValue> arguments = arguments_;
    const auto give = [&](Role role, const at::Tensor& tensor) {
      arguments[*binding().position_of(role)] = tensor;
    };
    give(Role::query, query);
    give(Role::key, seen_part(k));
    give(Role::value, seen_part(v));
    at::Tensor output;
    if (writes_output_) {
      output = at::empty(sizes, q.options());
      give(Role::output, output);
    }
    const std::vector<c10::IValue> results = function_->invoke(std::move(arguments));
    if (!writes_output_) {
      output = with_sizes(result_at(results, 0, "output"), sizes, "output");
    }
    if (sums_position_) {
      copy_sums(results);
    }
    output = lone_query_ ? output.unsqueeze(0) : output;
    return batches_queries_ ? output.flatten(0, 1) : output;
  }

 private:
  const Binding& binding() const { return function_->binding; }

  at::Tensor seen_part(const at::Tensor& cache) const {
    return drops_keys_ ? cache.narrow(query_axis(problem_), 0, problem_.kv_length) : cache;
  }

  at::Tensor result_at(const std::vector<c10::IValue>& results, std::size_t position,
                       std::string_view what) const {
    if (position >= results.size() || !results[position].isTensor() ||
        !results[position].toTensor().defined()) {
      throw Error(fmt::format("{} gave no {}", binding().name(), what));
    }
    return results[position].toTensor();
  }

  at::Tensor with_sizes(at::Tensor result, at::IntArrayRef sizes, std::string_view what) const {
    if (result.sizes() != sizes) {
      throw Error(fmt::format("{} gave its {} as [{}], but with layout={} it must be [{}]",
                              binding().name(), what, fmt::join(result.sizes(), ", "),
                              layout_name(problem_.layout), fmt::join(sizes, ", ")));
    }
    return result;
  }

  /// Whatever its layout, a function gives [batch, heads, q], or [heads, tokens] for packed
  /// queries.
  void copy_sums(const std::vector<c10::IValue>& results) const {
    const at::Tensor& sums = problem_.log_sum_exp;
    const at::Tensor batched =
        batches_queries_ ? sums.unflatten(0, {problem_.batch, problem_.q_length}) : sums;
    const at::Tensor target = problem_.layout == Layout::bhsd ? batched : batched.transpose(-2, -1);
    at::Tensor given = result_at(results, *sums_position_, "log-sum-exp");
    // libtorch's cuDNN operator adds a dimension, and its efficient one pads the queries to 32.
    if (given.dim() == target.dim() + 1) {
      given = given.squeeze(-1);
    } else if (given.dim() == target.dim() && given.size(-1) == (target.size(-1) + 31) / 32 * 32) {
      given = given.narrow(-1, 0, target.size(-1));
    } else if (lone_query_) {
      given = given.unsqueeze(-1);
    }
    write_log_sum_exp(target, with_sizes(given, target.sizes(), "log-sum-exp"));
  }

  std::shared_ptr<const BoundFunction> function_;
  Problem problem_;
  std::vector<c10::IValue> arguments_;
  bool drops_keys_;
  bool writes_output_;
  std::optional<std::size_t> sums_position_;
  /// With a block table and no offsets, queries go as [batch, q, heads, dim].
  bool batches_queries_;
  bool lone_query_;
};

struct OneSequence {
  std::int64_t first_query;
  std::int64_t queries;
  std::int64_t first_key;
  std::int64_t keys;
  Attend attend;
};

Attend call_by_sequence(const Kernel& single, const Problem& varlen) {
  std::vector<OneSequence> calls;
  calls.reserve(varlen.batch);
  for (std::int64_t i = 0; i < varlen.batch; ++i) {
    Problem one = sequence_of(varlen, i);
    one.layout = Layout::varlen;
    one.q_offsets = {0, one.q_length};
    one.kv_offsets = {0, one.kv_length};
    if (varlen.log_sum_exp.defined()) {
      one.log_sum_exp = varlen.log_sum_exp.narrow(0, varlen.q_offsets[i], one.q_length);
    }
    calls.push_back({varlen.q_offsets[i], one.q_length, varlen.kv_offsets[i], one.kv_length,
                     plan(single, one)});
  }
  return [calls = std::move(calls)](const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    std::vector<at::Tensor> outputs;
    outputs.reserve(calls.size());
    for (const OneSequence& call : calls) {
      outputs.push_back(call.attend(q.narrow(0, call.first_query, call.queries),
                                    k.narrow(0, call.first_key, call.keys),
                                    v.narrow(0, call.first_key, call.keys)));
    }
    return outputs.size() == 1 ? outputs.front() : at::cat(outputs);
  };
}

}  // namespace

Attend plan_bound_call(const std::shared_ptr<const BoundFunction>& function, Causal align,
                       const Problem& problem) {
  const Binding& binding = function->binding;
  const auto plan_one = [&](const Problem& one) {
    return declining(BoundCall(function, align, one));
  };
  if (binding.takes_one_sequence()) {
    return call_by_sequence({binding.name(), plan_one, {Layout::varlen}, binding.features()},
                            problem);
  }
  return plan_one(problem);
}

}  // namespace torchlap::attention::detail
