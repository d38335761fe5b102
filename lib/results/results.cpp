#include "torchlap/results/results.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "results/finding.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/core/text.hpp"

namespace torchlap {
namespace {

template <class Row>
const Row& row_for(const std::vector<Row>& rows, std::string_view kind, std::string_view workload,
                   std::string_view backend) {
  const std::string name = without_secrets(backend);
  const auto row = std::ranges::find_if(
      rows, [&](const Row& r) { return r.workload == workload && r.backend == name; });
  if (row == rows.end()) {
    throw Error(fmt::format("the results have no {} for backend '{}' on workload '{}'", kind, name,
                            workload));
  }
  return *row;
}

}  // namespace

std::string_view to_string(Status status) {
  constexpr std::array names{"ok",      "skipped", "wrong",   "unused",   "failed",
                             "crashed", "timeout", "pending", "too_lossy"};
  return names.at(static_cast<std::size_t>(status));
}

std::string_view to_string(Verdict verdict) {
  constexpr std::array names{"faster", "slower", "same", "unresolved"};
  return names.at(static_cast<std::size_t>(verdict));
}

std::string_view to_string(Better better) {
  constexpr std::array names{"higher", "lower", "neither"};
  return names.at(static_cast<std::size_t>(better));
}

std::string_view to_string(Pairing pairing) {
  constexpr std::array names{"auto", "runs", "calls"};
  return names.at(static_cast<std::size_t>(pairing));
}

std::optional<double> CellResult::metric(const std::string& name) const {
  const auto found = metrics.find(name);
  return found == metrics.end() ? std::nullopt : std::optional(found->second.value);
}

const CellResult& Results::cell(std::string_view workload, std::string_view backend) const {
  return row_for(cells, "cell", workload, backend);
}

const Comparison& Results::comparison(std::string_view workload, std::string_view backend) const {
  return row_for(comparisons, "comparison", workload, backend);
}

std::optional<std::string> Results::choice(std::string_view workload) const {
  for (const detail::WorkloadView& view : detail::by_workload(*this)) {
    if (view.name == workload) {
      return detail::choice_on(&view, *this, detail::barred_backends(*this));
    }
  }
  throw Error(fmt::format("there is no workload '{}'", workload));
}

int Results::exit_status() const {
  const auto is_fine = [](const CellResult& cell) {
    return detail::is_timed(cell) || cell.status == Status::skipped;
  };
  const bool any_ok = std::ranges::count(cells, Status::ok, &CellResult::status) > 0;
  return complete && errors.empty() && any_ok && std::ranges::all_of(cells, is_fine) ? 0 : 1;
}

}  // namespace torchlap
