#include "calls/coverage.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

namespace torchlap::detail {
namespace {

// Multiply-adds, about a second's worth.
constexpr double kCpuAuditBudget = 1e9;
constexpr double kDeviceAuditBudget = 2e11;
/// What the reference's many small operators cost, as a share of the budget.
constexpr double kShareOfACall = 1.0 / 1000;
/// Copying and widening the inputs costs as much as this many rows.
constexpr std::int64_t kRowsOfCopying = 2;
constexpr std::int64_t kMinRows = 16;
constexpr int kCallsOfANewShape = 2;
constexpr double kBriefBudget = 0.1;

double cost_of_rows(const CallSize& call, std::int64_t rows) {
  return kShareOfACall + call.work_of_row * static_cast<double>(rows + kRowsOfCopying) /
                             (call.on_cpu ? kCpuAuditBudget : kDeviceAuditBudget);
}

}  // namespace

double audit_cost(const CallSize& call) { return cost_of_rows(call, call.rows); }

Coverage::Coverage(double cost, bool brief, std::uint64_t seed)
    : cost_(cost), brief_(brief), random_(seed) {}

std::optional<Scrutiny> Coverage::next(const CallSize& call, const std::string& shape) {
  const std::int64_t length = call.rows;
  const int size = std::ilogb(call.work_of_row * static_cast<double>(length) + 1) / 3;
  Scrutiny scrutiny{.is_new_shape = ++calls_by_shape_[shape] <= kCallsOfANewShape,
                    .is_new_size = sizes_.emplace(length == 1, size).second};
  cost_so_far_ += audit_cost(call);
  if (scrutiny.is_new_shape && !brief_) {
    return scrutiny;
  }
  const double share = std::min((brief_ ? kBriefBudget : 1) / std::max(cost_, cost_so_far_), 1.0);
  const auto affordable = static_cast<std::int64_t>(share * static_cast<double>(length));
  const std::int64_t rows =
      call.row_axis ? std::min(std::max(affordable, kMinRows), length) : length;
  const double chance = share * audit_cost(call) / cost_of_rows(call, rows);
  if (std::uniform_real_distribution()(random_) >= chance && !scrutiny.is_new_size) {
    return std::nullopt;
  }
  if (rows < length) {
    scrutiny.rows = draw_rows(rows, length);
  }
  return scrutiny;
}

/// One from each of equal stretches, but for the very last row, where a kernel's tiles end.
at::Tensor Coverage::draw_rows(std::int64_t count, std::int64_t length) {
  std::vector<std::int64_t> rows(count, length - 1);
  for (std::int64_t i = 0; i + 1 < count; ++i) {
    rows[i] =
        std::uniform_int_distribution(i * length / count, (i + 1) * length / count - 1)(random_);
  }
  return at::tensor(rows, at::kLong);
}

}  // namespace torchlap::detail
