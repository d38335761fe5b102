#pragma once

#include <array>
#include <atomic>
#include <csignal>

#include "torchlap/core/error.hpp"

namespace torchlap::detail {

/// While it lives, the first Ctrl-C or SIGTERM asks for an orderly stop. A second one kills.
class InterruptWatch {
 public:
  InterruptWatch() {
    received = 0;
    struct sigaction action{};
    action.sa_handler = [](int number) { received = number; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      ::sigaction(kSignals[i], &action, &before_[i]);
    }
  }
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      ::sigaction(kSignals[i], &before_[i], nullptr);
    }
  }

  /// Throws Stopped once a signal has come.
  static void throw_if_received() {
    if (received != 0) {
      throw Stopped();
    }
  }

  /// Of a run that was stopped: as a shell reports the signal, or 1 if there was none.
  static int exit_status() { return received != 0 ? 128 + received : 1; }

  /// The signal's number, or 0.
  static inline std::atomic<int> received{0};

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM};
  std::array<struct sigaction, 2> before_{};
};

}  // namespace torchlap::detail
