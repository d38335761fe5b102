#include <fmt/format.h>

#include "core/strings.hpp"
#include "workers/ranks.hpp"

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

}  // namespace torchlap::detail
