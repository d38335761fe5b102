#include "report/losses.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "report/wording.hpp"
#include "results/quality.hpp"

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
    {"call_error", "of one call", "{:.2g}", false},
    {"cosine", "cosine", "{:.6f}", false},
    {"kl_divergence", "KL divergence", "{:.2g}", true},
    {"top1_agreement", "top-1 agreement", "{:.1f}%", true},
    {"compared_tokens", "tokens", "{:.0f}", false},
    {"psnr", "PSNR", "{:.1f} dB", true},
    {"ssim", "SSIM", "{:.4f}", true},
});

std::string figure_text(const LossFigure& figure, std::optional<double> value) {
  return value ? fmt::format(fmt::runtime(figure.format), *value) : "";
}

/// As in "0.02 (0.01 to 0.03)", where the figure has an interval and is not exact.
std::string figure_with_interval(const LossFigure& figure, const CellResult& cell) {
  const std::string name = figure.metric;
  const std::string text = figure_text(figure, cell.metric(name));
  const std::optional<double> low = cell.metric(name + "_low");
  return low && cell.metric("error") > 0
             ? fmt::format("{} ({} to {})", text, figure_text(figure, low),
                           figure_text(figure, cell.metric(name + "_high")))
             : text;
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
  const auto has_loss = [](const CellResult* cell) {
    return is_lossy(*cell) || cell->status == Status::too_lossy ||
           (!cell->layers.empty() && cell->metric("error") > 0);
  };
  if (std::ranges::none_of(workload.cells, has_loss)) {
    return std::nullopt;
  }
  Table table{.header = {"backend"}, .foldable = true, .caption = "What each backend loses"};
  for (const LossFigure& figure : kLossFigures) {
    table.header.emplace_back(figure.title);
  }
  table.header.emplace_back("weights");
  for (const CellResult* cell : workload.cells) {
    if (cell->metrics.contains("error") || is_lossy(*cell)) {
      TableRow& row = table.rows.emplace_back(TableRow{cell->backend});
      for (const LossFigure& figure : kLossFigures) {
        row.emplace_back(figure_with_interval(figure, *cell));
      }
      row.emplace_back(metric_text(*cell, "weight_bytes"));
    }
  }
  table.drop_empty_columns();
  return table;
}

std::vector<std::string> trade_lines(const Results& results, Scope scope) {
  constexpr std::size_t kMaxLines = 8;
  std::vector<std::string> lines;
  for (const WorkloadView* const& workload : scope) {
    for (const Comparison* comparison : workload->comparisons) {
      const CellResult* cell = cell_of(*workload, comparison->backend);
      if (cell == nullptr || !is_unaccepted_loss(results, *cell)) {
        continue;
      }
      if (lines.size() == kMaxLines) {
        lines.emplace_back("The tables have what the other backends gain and lose.");
        return lines;
      }
      lines.push_back(join_sentences(
          {fmt::format(
               "{} has {} the speed of {}{}.", name_text(cell->backend),
               speedup_with_interval(comparison->speedup, comparison->interval, comparison->paired),
               name_text(comparison->baseline),
               scope.size() == 1 ? "" : " on " + name_text(workload->name)),
           loss_sentence(Scope(&workload, 1), cell->backend),
           cell->status == Status::too_lossy ? "That is past the bar." : ""}));
    }
  }
  return lines;
}

std::string loss_sentence(Scope scope, const std::string& backend) {
  std::vector<const CellResult*> cells;
  for (const WorkloadView* workload : scope) {
    if (const CellResult* cell = cell_of(*workload, backend);
        cell != nullptr && (is_lossy(*cell) || cell->status == Status::too_lossy)) {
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
