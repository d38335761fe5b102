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

  /// Replies to requests until the parent is done.
  void serve(const std::function<Json(const Json& request)>& reply);
  /// After all that has been printed so far.
  void send(const Json& message);
  /// A call is about to start, for this slot of the request.
  void heartbeat(std::int64_t slot) { heartbeat_memory_.heartbeat(slot); }

 private:
  Channel channel_;
  HeartbeatMemory heartbeat_memory_;
};

}  // namespace torchlap::detail
