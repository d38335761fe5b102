#include "workers/ranks.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/strings.hpp"
#include "results/quality.hpp"
#include "results/results_json.hpp"

namespace torchlap::detail {
namespace {

/// The first host of a list such as "gpu[07-09,12],login1".
std::string first_slurm_host(const std::string& list) {
  const std::size_t stop = list.find_first_of("[,");
  if (stop == std::string::npos || list[stop] == ',') {
    return list.substr(0, stop);
  }
  const std::size_t close = list.find(']', stop);
  if (close == std::string::npos) {
    throw InputError(fmt::format("cannot read Slurm's node list '{}'; set MASTER_ADDR", list));
  }
  return list.substr(0, stop) + list.substr(stop + 1, list.find_first_of("-,]", stop) - stop - 1) +
         first_slurm_host(list.substr(close + 1));
}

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
    keep_worse_loss(cell, own);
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

std::optional<RankInfo> rank_from_environment() {
  const auto number = [](const char* name) { return parse_integer(environment_variable(name)); };
  // SLURM_NTASKS would also be set for a batch script, which is one process.
  const bool torchrun = number("RANK") && number("WORLD_SIZE");
  RankInfo info{.rank = number(torchrun ? "RANK" : "SLURM_PROCID").value_or(0),
                .size = number(torchrun ? "WORLD_SIZE" : "SLURM_STEP_NUM_TASKS").value_or(1),
                .local_rank = number(torchrun ? "LOCAL_RANK" : "SLURM_LOCALID").value_or(0),
                .host = environment_variable("MASTER_ADDR"),
                .launcher_store = environment_variable("TORCHELASTIC_USE_AGENT_STORE") == "True",
                .attempt = environment_variable("TORCHELASTIC_RESTART_COUNT")};
  if (info.size <= 1) {
    return std::nullopt;
  }
  if (info.rank < 0 || info.rank >= info.size) {
    throw InputError(fmt::format("the rank is {} in a job of {}", info.rank, info.size));
  }
  if (info.host.empty()) {
    info.host = first_slurm_host(environment_variable("SLURM_STEP_NODELIST"));
  }
  if (info.host.empty()) {
    throw InputError("this is one of several ranks, but MASTER_ADDR is not set");
  }

  // Without a launcher's store, MASTER_PORT is left to the pipeline's own process group.
  const std::int64_t job_port =
      20000 +
      (number("SLURM_JOB_ID").value_or(0) * 16 + number("SLURM_STEP_ID").value_or(0) * 2) % 10000;
  const std::int64_t port =
      number("MASTER_PORT").value_or(job_port) + (info.launcher_store ? 0 : 1);
  if (port < 1 || port > 65535) {
    throw InputError(fmt::format("MASTER_PORT gives the port {}, which is not one", port));
  }
  info.port = static_cast<std::uint16_t>(port);
  return info;
}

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
