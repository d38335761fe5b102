#include "schedule/worker_runner.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "core/strings.hpp"

namespace torchlap::detail {
namespace {

std::string backend_at(const Json& request, std::int64_t slot) {
  if (request.contains("slots")) {
    return slot >= 0 && slot < std::ssize(request["slots"])
               ? request["slots"][slot].value("backend", "")
               : "";
  }
  return (request.contains("cell") ? request["cell"] : request).value("backend", "");
}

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

void WorkerRunner::start() {
  if (!process_) {
    process_ = std::make_unique<WorkerProcess>(options_);
    loaded_ = false;
  }
}

void WorkerRunner::pause() {
  if (process_) {
    process_->pause();
  }
}

Json WorkerRunner::exchange_once(const Json& request) {
  try {
    Json reply = process_->exchange(request);
    if (reply.contains("kind") && reply["kind"] == "lost") {
      process_.reset();
    }
    return reply;
  } catch (const ProcessLost& lost) {
    const std::string backend = backend_at(request, process_->slot());
    const bool loading = request["op"] == "load" || request["op"] == "describe";
    process_.reset();
    throw ProcessLost(lost.status,
                      fmt::format("{}{}", loading ? "while loading, " : "", lost.what()), backend);
  } catch (...) {
    process_.reset();
    throw;
  }
}

Json WorkerRunner::exchange(const Json& request) {
  const std::string op = request.at("op");
  if (op == "release" && !process_) {
    return Json::object();
  }
  start();
  if (!loaded_ && (op == "prepare" || op == "profile")) {
    load();
  }
  Json reply = exchange_once(request);
  loaded_ = loaded_ || (op == "load" && !reply.contains("error"));
  return reply;
}

bool is_worker() { return !environment_variable(kChannelVariable).empty(); }

void serve(const std::function<std::unique_ptr<Runner>(Heartbeat)>& make_runner) {
  Channel channel(inherit(kChannelVariable));
  Pulse pulse(inherit(kPulseVariable));
  std::unique_ptr<Runner> runner;
  // Made within a request, so that a fault in the factory is that request's error.
  const auto get_runner = [&]() -> Runner& {
    if (!runner) {
      runner = make_runner([&](std::int64_t slot) { pulse.beat(slot); });
    }
    return *runner;
  };
  channel.send({{"protocol", kProtocolVersion}});
  do {
    while (const std::optional<Json> request = channel.next_message()) {
      const Json reply = answer(get_runner, *request);
      std::cout.flush();
      std::fflush(stdout);
      channel.send(reply);
    }
  } while (channel.receive_some());
}

}  // namespace torchlap::detail
