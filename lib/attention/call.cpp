#include "attention/call.hpp"

#include <ATen/ATen.h>

#include "attention/conformance/expectation.hpp"
#include "attention/conformance/libtorch_faults.hpp"
#include "attention/hidden_values.hpp"
#include "attention/masks.hpp"
#include "torchlap/attention/saved_call.hpp"

namespace torchlap::attention::detail {
namespace {

using torchlap::detail::Scrutiny;

/// In fp32 the naive error is itself a few roundings, and by luck can be less than a right
/// kernel's. A model makes thousands of calls, and one false alarm would unrank the backend.
double slack_of(const Problem& problem) { return problem.dtype == at::kFloat ? 16 : 1; }

Problem problem_of(const Call& call, const at::Tensor& rows) {
  return rows.defined() ? problem_of_rows(call.problem, rows) : call.problem;
}

/// The known mistake whose output, in these rows, is the kernel's or is far nearer than the right
/// one.
std::optional<std::string> mistake_behind(const Call& call, const at::Tensor& output,
                                          const Expected& expected, const at::Tensor& rows) {
  const Problem problem = problem_of(call, rows);
  const Inputs inputs{call.rows_of(call.query, rows), call.key, call.value};
  const at::Tensor given = call.rows_of(output, rows);
  const auto cause = likely_cause(problem, inputs, given);
  return cause ? cause : nearer_mistake(problem, inputs, given, expected);
}

/// The first that applies: a fault of libtorch, the `mistake`, or attention to hidden keys.
std::optional<std::string> cause_of_symptom(const Call& call,
                                            const std::optional<std::string>& mistake) {
  const auto known = libtorch_fault(call.kernel, call.problem, {call.query, call.key, call.value},
                                    EmptyRows::finite);
  if (known || mistake) {
    return known ? known : mistake;
  }
  return hidden_values_pull(call);
}

}  // namespace

torchlap::detail::CallSize size_of(const Problem& problem) {
  return {problem.device.is_cpu(),
          static_cast<double>(problem.batch * problem.heads) *
              static_cast<double>(problem.kv_length * (problem.head_dim + value_dim_of(problem))),
          problem.q_length,
          is_dense(problem.layout) ? std::optional(query_axis(problem)) : std::nullopt};
}

std::string Call::describe() const { return detail::describe(problem); }
torchlap::detail::CallSize Call::size() const { return size_of(problem); }
OutputForm Call::output_form() const { return form_of_output(problem); }

std::vector<torchlap::detail::CallInput> Call::inputs() const {
  const bool is_small = problem.layout != Layout::paged;
  return {{"query", query}, {"key", key, true, is_small}, {"value", value, true, is_small}};
}

Tensors Call::copy_of_inputs() const {
  if (problem.layout != Layout::paged) {
    return torchlap::detail::Call::copy_of_inputs();
  }
  const at::Tensor blocks =
      problem.block_table.flatten().clamp(0, key.size(0) - 1).to(key.device());
  return {query.clone(), key.index_select(0, blocks), value.index_select(0, blocks)};
}

at::Tensor Call::run_on(const Tensors& tensors) const {
  return attend(tensors[0], tensors[1], tensors[2]);
}

Expected Call::expect(const Tensors& tensors, const at::Tensor& rows) const {
  Expected expected =
      detail::expect(problem_of(*this, rows), {rows_of(tensors[0], rows), tensors[1], tensors[2]},
                     EmptyRows::finite);
  expected.tolerance *= slack_of(problem);
  return expected;
}

std::optional<std::string> Call::side_output_fault(const Scrutiny& scrutiny) const {
  if (!problem.log_sum_exp.defined() || scrutiny.rows.defined()) {
    return std::nullopt;
  }
  const auto symptom = log_sum_exp_mismatch(problem, {query, key, value}, EmptyRows::finite,
                                            scrutiny.tolerance.value_or(0), slack_of(problem));
  return symptom ? std::optional("in the log-sum-exp, " + *symptom) : std::nullopt;
}

std::optional<std::string> Call::diagnose(const at::Tensor& output, const Expected& expected,
                                          const Scrutiny& scrutiny) const {
  return cause_of_symptom(*this, mistake_behind(*this, output, expected, scrutiny.rows));
}

void Call::test_further(torchlap::detail::Inspection& found, const at::Tensor& output,
                        const Expected& expected, const Scrutiny& scrutiny) const {
  if (!scrutiny.tolerance) {
    if (const std::optional<Inputs> huge = with_huge_hidden_values(*this)) {
      const at::Tensor loud = attend(huge->query, huge->key, huge->value).clone();
      if (const auto symptom = mismatch(rows_of(loud, scrutiny.rows), expected)) {
        found.add("with huge values under the mask, " + *symptom,
                  cause_of_symptom(*this, likely_cause(problem, *huge, loud)));
      }
    }
    return;
  }
  if (scrutiny.is_new_shape) {
    found.fault = hidden_values_pull(*this);
  }
  if (!found.fault && scrutiny.is_new_shape && scrutiny.is_new_size &&
      mismatch(rows_of(output, scrutiny.rows), expected)) {
    // Each known mistake takes a reference of its own, so few rows are looked at.
    constexpr std::int64_t kRows = 16;
    const at::Tensor rows =
        is_dense(problem.layout) && problem.q_length > kRows
            ? at::arange(0, problem.q_length, problem.q_length / kRows, at::kLong)
            : at::Tensor();
    found.fault = mistake_behind(*this, output, expect(tensors(), rows), rows);
  }
}

void Call::save(const std::filesystem::path& file) const {
  save_call(file, problem, query, key, value);
}

}  // namespace torchlap::attention::detail
