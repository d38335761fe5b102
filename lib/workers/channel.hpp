#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "core/files.hpp"
#include "core/json.hpp"

namespace torchlap::detail {

/// A worker finds its two descriptors in these variables.
inline constexpr const char* kChannelVariable = "TORCHLAP_WORKER_CHANNEL";
inline constexpr const char* kHeartbeatVariable = "TORCHLAP_WORKER_PULSE";

/// JSON Lines over a socket.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  int descriptor() const { return socket_.get(); }
  /// False if the other end is gone.
  bool send(const Json& message);
  /// Waits for some bytes. False at the end of the stream.
  bool receive_some();
  /// A message that has arrived whole. Throws InputError if it is not JSON.
  std::optional<Json> next_message();

 private:
  Descriptor socket_;
  std::string received_;
  std::size_t searched_ = 0;
};

/// Shared memory in which a worker shows that it is making progress, and on which slot. It costs no
/// system call and wakes nobody, so it can sit between short samples, and it survives any crash.
class HeartbeatMemory {
 public:
  /// Makes the memory.
  HeartbeatMemory();
  /// Maps the parent's.
  explicit HeartbeatMemory(Descriptor memory);
  HeartbeatMemory(const HeartbeatMemory&) = delete;
  HeartbeatMemory& operator=(const HeartbeatMemory&) = delete;
  ~HeartbeatMemory();

  int descriptor() const { return memory_.get(); }

  /// A call is about to start, for this slot of the request.
  void heartbeat(std::int64_t slot) {
    state_->slot.store(slot, std::memory_order_relaxed);
    state_->heartbeats.fetch_add(1, std::memory_order_relaxed);
  }
  std::int64_t heartbeats() const { return state_->heartbeats; }
  std::int64_t slot() const { return state_->slot; }

 private:
  struct State {
    std::atomic<std::int64_t> heartbeats;
    std::atomic<std::int64_t> slot;
  };

  static Descriptor make_memory();

  Descriptor memory_;
  State* state_;
};

}  // namespace torchlap::detail
