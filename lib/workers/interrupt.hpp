#pragma once

#include <atomic>
#include <csignal>
#include <optional>

#include "core/process.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {

/// While it lives, the first Ctrl-C or SIGTERM asks for an orderly stop. A second one kills.
class InterruptWatch {
 public:
  InterruptWatch() {
    received = 0;
    handler_.emplace(
        {SIGINT, SIGTERM}, [](int number) { received = number; },
        static_cast<int>(SA_RESETHAND | SA_RESTART));
  }

  /// Throws Stopped once a signal has come.
  static void throw_if_received() {
    if (received != 0) {
      throw Stopped();
    }
  }

  /// The exit status of a stopped run: the signal as a shell reports it, or 1 if there was none.
  static int exit_status() { return received != 0 ? 128 + received : 1; }

  /// The signal's number, or 0.
  static inline std::atomic<int> received{0};

 private:
  std::optional<SignalHandler> handler_;
};

}  // namespace torchlap::detail
