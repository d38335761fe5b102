#include "workers/worker_side.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "core/hub.hpp"
#include "core/strings.hpp"
#include "workers/protocol.hpp"

namespace torchlap::detail {
namespace {

/// Takes a descriptor from the parent, and hides it from whatever the pipeline starts.
Descriptor inherit(const char* variable) {
  const auto number = parse_integer(environment_variable(variable));
  if (!number || ::fcntl(static_cast<int>(*number), F_SETFD, FD_CLOEXEC) != 0) {
    throw InputError(fmt::format("{} does not name an open descriptor", variable));
  }
  ::unsetenv(variable);
  return Descriptor(static_cast<int>(*number));
}

}  // namespace

bool is_worker() { return !environment_variable(kChannelVariable).empty(); }

WorkerSide::WorkerSide()
    : channel_(inherit(kChannelVariable)), heartbeat_memory_(inherit(kHeartbeatVariable)) {
  // A download that advances is no hang, however long it takes.
  on_download_progress = [this](const std::string& progress) {
    heartbeat(0);
    send({{"download", progress}});
  };
}

WorkerSide::~WorkerSide() { on_download_progress = nullptr; }

void WorkerSide::serve(const std::function<Json(const Json&)>& reply) {
  channel_.send({{"protocol", kProtocolVersion}});
  do {
    while (const std::optional<Json> request = channel_.next_message()) {
      send(reply(*request));
    }
  } while (channel_.receive_some());
}

void WorkerSide::send(const Json& message) {
  std::cout.flush();
  std::fflush(stdout);
  channel_.send(message);
}

}  // namespace torchlap::detail
