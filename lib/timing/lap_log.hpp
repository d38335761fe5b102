#pragma once

#include <c10/core/Event.h>

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <functional>
#include "schedule/runner.hpp"
#include "timing/device_ops.hpp"
#include "torchlap/timing/lap.hpp"

namespace at {
struct RecordFunction;
}

namespace torchlap::detail {

/// What the runs of one sample told their Lap. After the first run it allocates nothing.
class LapLog {
 public:
  enum class Stages : std::uint8_t {
    timed,
    /// In a graph, where events cannot be timed.
    untimed,
    /// Timed, and shown to the profiler.
    traced,
  };

  LapLog(c10::Stream stream, std::uint64_t seed);
  ~LapLog();

  /// Forgets the runs so far.
  void clear(Stages stages = Stages::timed);
  void begin_run(bool checking = false) {
    ++runs_;
    checking_ = checking;
    seeded_ = false;
  }
  c10::Stream stream() const { return stream_; }
  /// The one that the Lap gives out.
  at::Generator& generator();
  /// Whether the device has passed every stage's end. It never waits.
  bool ready() const;
  /// Adds the stages, counters and records, per run. `sample.seconds` is set, and the log is ready.
  void fill(Sample& sample);
  /// The counters and records of the runs so far, without rates.
  std::map<std::string, Metric> figures() const;
  const std::map<std::string, std::string>& notes() const { return notes_; }

  // Whether any run has said so.
  bool backend_took_effect() const { return backend_took_effect_; }
  bool outputs_vary() const { return outputs_vary_; }

  /// Starts a stage, and returns what `leave` takes.
  std::size_t enter(std::string_view name);
  void leave(std::size_t depth) noexcept;
  /// The innermost open stage, or 0, and a stage's path.
  std::size_t open_node() const { return open_.empty() ? 0 : open_.back().node; }
  /// If set, it is called whenever `open_node` has changed.
  std::function<void()> on_stage_change;
  std::string path_of(std::size_t node) const;

 private:
  friend class torchlap::Lap;

  /// A stage, under one parent. Node 0 is the run itself.
  struct Node {
    std::string name;
    std::size_t parent = 0;
    std::vector<std::size_t> children;
    double seconds = 0;
    double entries = 0;
    std::vector<std::pair<std::string, double>> counters;
  };
  struct OpenStage {
    std::size_t node = 0;
    Seconds start{};
    std::size_t start_event = 0;
    std::shared_ptr<at::RecordFunction> trace;
  };
  struct QueuedStage {
    std::size_t node;
    std::size_t start_event;
    std::size_t stop_event;
  };

  std::size_t child(std::string_view name);
  std::size_t record_event();
  void fill_counters(Sample& sample) const;

  c10::Stream stream_;
  DeviceOps& ops_;
  std::uint64_t seed_;
  std::optional<at::Generator> generator_;
  bool seeded_ = false;
  bool checking_ = false;
  bool backend_took_effect_ = false;
  bool outputs_vary_ = false;
  Stages stages_ = Stages::timed;
  std::int64_t runs_ = 0;

  std::vector<Node> nodes_;
  std::vector<OpenStage> open_;
  std::vector<QueuedStage> queued_;
  std::deque<c10::Event> events_;
  std::size_t events_used_ = 0;
  std::map<std::string, Metric> records_;
  std::map<std::string, std::string> notes_;
};

}  // namespace torchlap::detail
