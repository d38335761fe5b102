#include "workers/worker_runner.hpp"

#include <fmt/format.h>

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
                      fmt::format("{}{}", loading ? "while loading, " : "", lost.what()), backend,
                      lost.killed);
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

}  // namespace torchlap::detail
