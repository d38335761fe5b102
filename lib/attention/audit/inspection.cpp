#include "attention/audit/inspection.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cmath>

#include "attention/audit/hidden_values.hpp"
#include "attention/audit/shortcuts.hpp"
#include "attention/conformance/expectation.hpp"
#include "attention/masks.hpp"

namespace torchlap::attention::detail {
namespace {

// In fp32 the naive error is itself a few roundings, and by luck can be less than a right kernel's.
// A model makes thousands of calls, and one false alarm would unrank the backend.
constexpr double kFloatSlack = 16;

/// The reference for some of a call's queries.
class RowReference {
 public:
  RowReference(const Call& call, const at::Tensor& rows)
      : rows_(rows.defined() ? rows.to(call.query.device()) : rows),
        problem_(rows.defined() ? problem_of_rows(call.problem, rows) : call.problem),
        inputs_{rows_of(call.query), call.key, call.value},
        expected_(expect(problem_, inputs_, EmptyRows::finite)) {
    expected_.tolerance *= problem_.dtype == at::kFloat ? kFloatSlack : 1;
  }

  std::optional<std::string> mismatch_in(const at::Tensor& output) const {
    return mismatch(problem_, rows_of(output), expected_);
  }
  torchlap::detail::Accuracy accuracy_of(const at::Tensor& output) const {
    return torchlap::detail::accuracy_of(rows_of(output), expected_.exact, expected_.ignored);
  }
  std::optional<std::string> mistake_behind(const at::Tensor& output) const {
    const auto cause = likely_cause(problem_, inputs_, rows_of(output));
    return cause ? cause : nearer_mistake(problem_, inputs_, rows_of(output), expected_);
  }

 private:
  at::Tensor rows_of(const at::Tensor& tensor) const {
    return rows_.defined() ? tensor.index_select(query_axis(problem_), rows_) : tensor;
  }

  at::Tensor rows_;
  Problem problem_;
  Inputs inputs_;
  Expected expected_;
};

bool has_form_of(const Problem& problem, const at::Tensor& output) {
  return output.defined() && output.scalar_type() == problem.dtype &&
         output.device().type() == problem.device.type() &&
         output.sizes() == at::IntArrayRef(query_sizes(problem, value_dim_of(problem)));
}

/// Names a known mistake as the fault, or else leaves it an excess of error.
void explain(Inspection& found, const Call& call, const std::optional<std::string>& mistake,
             const std::string& symptom) {
  if (const auto cause = mistake ? mistake : hidden_values_pull(call)) {
    found.fault = fmt::format("{}: {}; the relative RMS error is {:.3g}", *cause, symptom,
                              found.accuracy.value_or(torchlap::detail::Accuracy()).error);
  } else {
    found.excess = symptom;
  }
}

void test_hidden_values(Inspection& found, const Call& call, const RowReference& reference) {
  const std::optional<Inputs> huge = with_huge_hidden_values(call);
  if (!huge) {
    return;
  }
  const at::Tensor output = call.attend(huge->query, huge->key, huge->value).clone();
  if (const auto symptom = reference.mismatch_in(output)) {
    explain(found, call, likely_cause(call.problem, *huge, output),
            "with huge values under the mask, " + *symptom);
  }
}

/// Each known mistake takes a reference of its own, so few rows are looked at.
std::optional<std::string> mistake_in_some_rows(const Call& call, const at::Tensor& output) {
  constexpr std::int64_t kRows = 16;
  const std::int64_t length = call.problem.q_length;
  return RowReference(call, is_dense(call.problem.layout) && length > kRows
                                ? at::arange(0, length, length / kRows, at::kLong)
                                : at::Tensor())
      .mistake_behind(output);
}

Inspection inspect_rows(const Call& call, const at::Tensor& output, const Scrutiny& scrutiny,
                        std::optional<double> tolerance) {
  const auto early = scrutiny.is_new_size ? std::optional<EarlyCopy>(call) : std::nullopt;
  const RowReference reference(call, scrutiny.rows);
  const std::optional<std::string> symptom = reference.mismatch_in(output);
  Inspection found{.fault = early ? early->fault() : std::nullopt};
  if (found.fault || !has_form_of(call.problem, output)) {
    return {.fault = found.fault ? found.fault : symptom};
  }
  const double error = found.accuracy.emplace(reference.accuracy_of(output)).error;
  if (symptom && !torchlap::detail::all_finite(output)) {
    found.fault = "the output is not finite: " + *symptom;
  } else if (symptom && (!tolerance || error > *tolerance)) {
    explain(found, call, reference.mistake_behind(output), *symptom);
  } else if (!tolerance) {
    test_hidden_values(found, call, reference);
  } else if (scrutiny.is_new_shape) {
    found.fault = hidden_values_pull(call);
    if (!found.fault && symptom && scrutiny.is_new_size) {
      found.fault = mistake_in_some_rows(call, output);
    }
  }
  return found;
}

}  // namespace

Inputs copy_of_inputs(const Call& call) {
  const auto copy = [&](const at::Tensor& cache) {
    if (call.problem.layout != Layout::paged) {
      return cache.clone();
    }
    return cache.index_select(
        0, call.problem.block_table.flatten().clamp(0, cache.size(0) - 1).to(cache.device()));
  };
  return {call.query.clone(), copy(call.key), copy(call.value)};
}

Inspection inspect(const Call& call, const at::Tensor& output, const Scrutiny& scrutiny,
                   std::optional<double> tolerance) {
  if (call.problem.log_sum_exp.defined() && !scrutiny.rows.defined()) {
    if (const auto symptom = log_sum_exp_mismatch(
            call.problem, {call.query, call.key, call.value}, EmptyRows::finite,
            tolerance.value_or(0), call.problem.dtype == at::kFloat ? kFloatSlack : 1)) {
      return {.fault = "in the log-sum-exp, " + *symptom};
    }
  }
  if (scrutiny.rows.defined() && has_form_of(call.problem, output) &&
      torchlap::detail::all_finite(output)) {
    if (Inspection found = inspect_rows(call, output, scrutiny, tolerance);
        found.fault || !found.excess) {
      return found;
    }
  }
  // A few rows can be a little past a limit that the whole call keeps to.
  Scrutiny whole = scrutiny;
  whole.rows = at::Tensor();
  return inspect_rows(call, output, whole, tolerance);
}

}  // namespace torchlap::attention::detail
