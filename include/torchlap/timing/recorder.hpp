#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "torchlap/timing/lap.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// A Recorder's device, and the limits that bound its memory.
struct RecorderOptions {
  /// Where the requests run.
  at::Device device = at::kCPU;
  /// Each kind of request keeps only its newest samples.
  std::size_t max_samples = 4096;
  /// The most pairs of workload and backend. A request of one more kind runs as usual, and is
  /// counted as dropped.
  std::size_t max_kinds = 256;
  /// The most requests that have ended on the host and await the device. One more runs as usual,
  /// and is counted as dropped.
  std::size_t max_unfinished = 1024;
};

/// Times the real requests of a live server. Any thread may use it, it never waits for the device,
/// and its memory is bounded.
class TORCHLAP_API Recorder {
  struct State;
  struct Entry;

 public:
  /// Times its own life, on the stream that was current at its start. It belongs to one thread, and
  /// must not outlive the Recorder. One that ends by an exception is counted, but not timed.
  class [[nodiscard]] Request {
   public:
    Request(const Request&) = delete;
    Request& operator=(const Request&) = delete;
    /// Ends the timing, without waiting for the device.
    ~Request();

    /// For the request's stages and counters.
    Lap& lap();

   private:
    friend class Recorder;
    Request(State& state, std::unique_ptr<Entry> entry);

    State& state_;
    std::unique_ptr<Entry> entry_;
  };

  /// `name` becomes `Results::study`. Throws InputError for a device that is not here, or a limit
  /// of 0.
  explicit Recorder(std::string name, RecorderOptions options = {});
  /// Discards the samples, so call `results` first.
  ~Recorder();

  /// Starts timing one request. Requests with the same two names make one cell.
  Request start(std::string workload, std::string backend = "default");

  /// The requests that the device has finished. Live requests differ, so nothing is compared.
  Results results();

 private:
  std::unique_ptr<State> state_;
};

}  // namespace torchlap
