#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

#include "torchlap/results/results.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

namespace detail {
class LapLog;
}

/// What a run computed, by name.
using Outputs = std::map<std::string, at::Tensor>;

/// What a run may touch. It belongs to the thread that runs the pipeline.
class TORCHLAP_API Lap {
 public:
  /// Ends its stage when destroyed.
  class [[nodiscard]] Stage {
   public:
    Stage(const Stage&) = delete;
    Stage& operator=(const Stage&) = delete;
    /// Also ends any stage that is still open inside this one.
    ~Stage();

   private:
    friend class Lap;
    Stage(detail::LapLog& log, std::size_t span) : log_(log), span_(span) {}

    detail::LapLog& log_;
    std::size_t span_;
  };

  /// Not API: a study or a Recorder makes each Lap.
  explicit Lap(detail::LapLog& log) : log_(log) {}

  /// Where the work is timed: the study's device, or the Recorder's.
  at::Device device() const;
  /// On the device. It starts from the study's seed in every run, on every backend.
  at::Generator& generator();
  /// True in the untimed run whose outputs are checked, which may return more than a timed one.
  /// What only that run or its check counts, records or notes is reported too, with no rate.
  bool checking() const;

  /// Starts a stage, inside any that is open. It never waits for the device.
  Stage stage(std::string_view name);
  /// Adds to a counter, reported as the metrics `NAME` and `NAME_per_second`. The rate is over the
  /// time of the innermost open stage, or of the whole run outside any stage.
  void count(std::string_view name, double amount);
  /// A figure of this run, reported as its median over the samples.
  void record(const std::string& name, Metric metric);
  /// A fact in words, for the cell's notes.
  void note(const std::string& name, std::string text);
  /// Says that the backend had its effect, though no attention call reached its kernel. The cell is
  /// then `unused` only if nothing read one of the backend's parameters.
  void backend_took_effect();
  /// Says that right runs may give different outputs, though the first two agree. Those of timed
  /// runs are then not looked at.
  void outputs_vary();

 private:
  detail::LapLog& log_;
};

}  // namespace torchlap
