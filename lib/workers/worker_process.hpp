#pragma once

#include <array>
#include <functional>
#include <memory>

#include "core/code_record.hpp"
#include "core/process.hpp"
#include "schedule/runner.hpp"
#include "workers/channel.hpp"
#include "workers/unpacked_packages.hpp"
#include "workers/worker_log.hpp"

namespace torchlap::detail {

struct WorkerOptions {
  Command command;
  /// The longest that one call, or the load, may take.
  Seconds timeout{600};
  std::shared_ptr<WorkerLog> log;
  /// Called while waiting. It may throw, which ends the worker.
  std::function<void()> while_waiting = [] {};
  /// Receives the code that workers load. No worker is started once some of that has changed.
  std::shared_ptr<CodeRecord> code = std::make_shared<CodeRecord>();
};

/// One worker, watched: its messages, its output, its heartbeat and its end.
class WorkerProcess {
 public:
  explicit WorkerProcess(const WorkerOptions& options);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  /// Lets an idle worker end by itself, so that it can flush its files; kills a busy one.
  ~WorkerProcess();

  /// Throws ProcessLost if the worker dies or hangs. A task names its steps before it replies.
  Json exchange(const Json& request, const std::function<void(const std::string&)>& on_step = {});
  /// The slot of the request that the worker last started.
  std::int64_t slot() const { return heartbeat_memory_.slot(); }
  /// Stops the worker until the next request, so that its threads take no time from another's.
  void pause();

 private:
  Json await_message();
  /// False if there was nothing to read.
  bool drain(int stream);
  /// Logs what was read from the stream, without secrets. Unless `is_last`, what could be the start
  /// of one is kept for later.
  void pass_on(int stream, bool is_last);
  void pass_on_the_rest();
  void wait_for_exit();
  void greet();
  std::string stderr_tail();

  const WorkerOptions& options_;
  HeartbeatMemory heartbeat_memory_;
  std::optional<Channel> channel_;
  /// Standard output and standard error.
  std::array<Descriptor, 2> outputs_;
  std::array<std::string, 2> unlogged_;
  std::string error_tail_;
  /// Before `process_`, so that the worker is gone when they are removed.
  UnpackedPackages packages_;
  std::optional<Process> process_;
  bool greeted_ = false;
  bool busy_ = false;
  bool paused_ = false;
};

}  // namespace torchlap::detail
