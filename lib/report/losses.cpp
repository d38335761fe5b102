#include "report/losses.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "report/wording.hpp"

namespace torchlap::detail {
namespace {

struct LossFigure {
  const char* metric;
  const char* title;
  const char* format;
  /// Whether the answer gives it.
  bool is_cost;
};

constexpr auto kLossFigures = std::to_array<LossFigure>({
    {"tolerance", "tolerance", "{:g}", false},
    {"error", "relative error", "{:.2g}", true},
    {"cosine", "cosine", "{:.6f}", false},
    {"kl_divergence", "KL divergence", "{:.2g}", true},
    {"top1_agreement", "top-1 agreement", "{:.1f}%", true},
    {"psnr", "PSNR", "{:.1f} dB", true},
    {"ssim", "SSIM", "{:.4f}", true},
});

std::string figure_text(const LossFigure& figure, std::optional<double> value) {
  return value ? fmt::format(fmt::runtime(figure.format), *value) : "";
}

std::optional<double> worst_of(const std::vector<const CellResult*>& cells, const char* name) {
  std::optional<double> worst;
  for (const CellResult* cell : cells) {
    if (const auto found = cell->metrics.find(name); found != cell->metrics.end()) {
      const auto& [value, unit, better] = found->second;
      worst = better == Better::higher ? std::min(value, worst.value_or(value))
                                       : std::max(value, worst.value_or(value));
    }
  }
  return worst;
}

}  // namespace

TableEntry status_entry(const CellResult& cell) {
  return cell.status == Status::ok && is_lossy(cell) ? TableEntry("ok, lossy") : cell.status;
}

std::optional<Table> loss_table(const WorkloadView& workload) {
  if (std::ranges::none_of(workload.cells,
                           [](const CellResult* cell) { return is_lossy(*cell); })) {
    return std::nullopt;
  }
  Table table{.header = {"backend"}, .foldable = true, .caption = "What each backend loses"};
  for (const LossFigure& figure : kLossFigures) {
    table.header.emplace_back(figure.title);
  }
  for (const CellResult* cell : workload.cells) {
    if (cell->metrics.contains("error")) {
      TableRow& row = table.rows.emplace_back(TableRow{cell->backend});
      for (const LossFigure& figure : kLossFigures) {
        row.emplace_back(figure_text(figure, cell->metric(figure.metric)));
      }
    }
  }
  table.drop_empty_columns();
  return table;
}

std::string loss_sentence(Scope scope, const std::string& backend) {
  std::vector<const CellResult*> cells;
  for (const WorkloadView* workload : scope) {
    if (const CellResult* cell = cell_of(*workload, backend); cell != nullptr && is_lossy(*cell)) {
      cells.push_back(cell);
    }
  }
  if (cells.empty()) {
    return "";
  }
  std::vector<std::string> costs;
  for (const LossFigure& figure : kLossFigures) {
    if (const auto worst = worst_of(cells, figure.metric); worst && figure.is_cost) {
      costs.push_back(fmt::format("{} {}", figure.title, figure_text(figure, worst)));
    }
  }
  return fmt::format("{} is lossy{}{}{}.", name_text(backend), costs.empty() ? "" : ": ",
                     cells.size() > 1 && !costs.empty() ? "at worst " : "",
                     list_text(costs, "and"));
}

}  // namespace torchlap::detail
