#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "schedule/runner.hpp"

#include "torchlap/export.hpp"

namespace torchlap::detail {

/// One cell's samples, gathered for their medians.
class TORCHLAP_API SampleLog {
 public:
  SampleLog() = default;
  /// With a capacity, only the newest samples are kept.
  explicit SampleLog(std::size_t capacity) : capacity_(capacity) {}

  void add(const Sample& sample, std::int64_t round);
  std::int64_t added() const { return added_; }

  /// Writes the times and rounds alone, which is all that a comparison needs.
  void copy_times(CellResult& cell) const;
  /// Writes the times and rounds, the medians of metrics and stages, and a warning for each flag.
  void summarise(CellResult& cell) const;

 private:
  struct Series {
    std::vector<double> values;
    std::size_t added = 0;
  };
  struct MetricSeries {
    Metric kind;
    Series series;
  };
  struct StageSeries {
    StageTime kind;
    Series series;
  };

  void push(Series& series, double value) const;

  std::size_t capacity_ = 0;
  std::int64_t added_ = 0;
  Series seconds_;
  Series rounds_;
  std::map<std::string, MetricSeries> metrics_;
  std::vector<StageSeries> stages_;
  std::map<std::string, std::int64_t> flags_;
};

}  // namespace torchlap::detail
