#pragma once

#include <memory>

#include "schedule/protocol.hpp"
#include "schedule/worker_process.hpp"

namespace torchlap::detail {

/// Runs cells in a worker process, and starts and loads another when one is lost.
class WorkerRunner : public RemoteRunner {
 public:
  explicit WorkerRunner(WorkerOptions options) : options_(std::move(options)) {}

  /// Starts the process without waiting for it.
  void start();
  /// Stops its threads until the next request.
  void pause();
  Json exchange(const Json& request) override;

 private:
  Json exchange_once(const Json& request);

  WorkerOptions options_;
  std::unique_ptr<WorkerProcess> process_;
  bool loaded_ = false;
};

/// Whether this process was started as a worker.
bool is_worker();

/// Tells the parent that a call is about to start, for this slot of the request.
using Heartbeat = std::function<void(std::int64_t slot)>;

/// The worker's side: answers requests until the parent is done.
void serve(const std::function<std::unique_ptr<Runner>(Heartbeat)>& make_runner);

}  // namespace torchlap::detail
