#pragma once

#include <functional>

#include "workers/channel.hpp"

namespace torchlap::detail {

/// Whether this process was started as a worker.
bool is_worker();

/// A worker's end of its link to the parent.
class WorkerSide {
 public:
  /// Throws InputError if the parent left no link.
  WorkerSide();
  WorkerSide(const WorkerSide&) = delete;
  WorkerSide& operator=(const WorkerSide&) = delete;
  ~WorkerSide();

  /// Replies to requests until the parent is done.
  void serve(const std::function<Json(const Json& request)>& reply);
  /// Flushes standard output first, so that the parent has what was printed before the message.
  void send(const Json& message);
  /// A call is about to start, for this slot of the request.
  void heartbeat(std::int64_t slot) { heartbeat_memory_.heartbeat(slot); }

 private:
  Channel channel_;
  HeartbeatMemory heartbeat_memory_;
};

}  // namespace torchlap::detail
