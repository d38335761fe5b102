#include <fmt/format.h>

#include <algorithm>

#include "results/results_json.hpp"
#include "workers/ranks.hpp"

namespace torchlap::detail {
namespace {

std::string on_rank(std::size_t rank, const std::string& text) {
  return fmt::format("rank {}: {}", rank, text);
}

std::string rank_metric(std::size_t rank) { return fmt::format("rank_{}_time", rank); }

Sample slowest_of(const std::vector<Sample>& by_rank) {
  Sample sample = *std::ranges::max_element(by_rank, {}, &Sample::seconds);
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    const Sample& own = by_rank[rank];
    sample.metrics[rank_metric(rank)] = {own.seconds, "s", Better::lower};
    sample.hold_failed = sample.hold_failed || own.hold_failed;
    if (!own.throttled.empty()) {
      sample.throttled = on_rank(rank, own.throttled);
    }
    if (own.status != Status::ok) {
      sample.status = own.status;
      sample.reason = on_rank(rank, own.reason);
    }
  }
  return sample;
}

void note_straggler(CellResult& cell, std::size_t ranks) {
  std::vector<double> times;
  std::string listed;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    times.push_back(cell.metric(rank_metric(rank)).value_or(0));
    listed += fmt::format("{}{:.4g}", rank == 0 ? "" : ", ", times.back() * 1e3);
  }
  const auto [fastest, slowest] = std::ranges::minmax_element(times);
  if (*fastest > 0) {
    cell.notes["ranks"] = listed + " ms";
    cell.notes["straggler"] = fmt::format("rank {}, {:.1f}% behind the fastest",
                                          slowest - times.begin(), 100 * (*slowest / *fastest - 1));
  }
}

Json combine_cells(const Json& request, const std::vector<Json>& replies) {
  Json combined = replies.front();
  CellResult cell = cell_from_json(combined.at("cell"));
  for (std::size_t rank = 0; rank < replies.size(); ++rank) {
    const CellResult own = cell_from_json(replies[rank].at("cell"));
    if (own.status != Status::ok && (rank == 0 || cell.status == Status::ok)) {
      cell.status = own.status;
      cell.reason = on_rank(rank, own.reason);
    }
    for (const Warning& warning : own.warnings) {
      if (std::ranges::count(cell.warnings, warning) == 0) {
        cell.warnings.emplace_back(on_rank(rank, warning), warning.kind);
      }
    }
    if (!replies[rank].value("batchable", true)) {
      combined["batchable"] = false;
    }
  }
  if (request.at("op") == "probe") {
    note_straggler(cell, replies.size());
  } else if (request.at("op") == "prepare") {
    combined["unpairable"] = "on several ranks, a call's time holds waits for the others";
  }
  combined["cell"] = to_json(cell);
  return combined;
}

}  // namespace

Json combine_replies(const Json& request, const std::vector<Json>& replies) {
  for (std::size_t rank = 0; rank < replies.size(); ++rank) {
    if (replies[rank].contains("error")) {
      // A lost worker ends the run: the other ranks' collectives would wait for it for ever.
      const std::string kind = replies[rank].value("kind", "other");
      return {{"error", on_rank(rank, replies[rank]["error"])},
              {"kind", kind == "lost" ? "other" : kind}};
    }
  }
  Json combined = replies.front();
  if (combined.contains("cell")) {
    return combine_cells(request, replies);
  }
  if (request.at("op") == "load") {
    for (const Json& reply : replies) {
      combined["seconds"] =
          std::max(combined["seconds"].get<double>(), reply.at("seconds").get<double>());
    }
    combined["environment"]["ranks"] = replies.size();
    combined["identity"]["ranks"] = replies.size();
  } else if (request.at("op") == "sample") {
    for (std::size_t slot = 0; slot < combined.at("samples").size(); ++slot) {
      std::vector<Sample> by_rank;
      by_rank.reserve(replies.size());
      for (const Json& reply : replies) {
        by_rank.push_back(reply.at("samples").at(slot).get<Sample>());
      }
      combined["samples"][slot] = slowest_of(by_rank);
    }
  }
  return combined;
}

}  // namespace torchlap::detail
