#pragma once

#include <memory>

#include "workers/protocol.hpp"
#include "workers/worker_process.hpp"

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

}  // namespace torchlap::detail
