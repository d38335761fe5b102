#include "timing/lap_log.hpp"

#include <ATen/record_function.h>

#include <algorithm>

#include "timing/events.hpp"

namespace torchlap {
namespace detail {

LapLog::LapLog(c10::Stream stream, std::uint64_t seed)
    : stream_(stream), ops_(ops_for(stream.device())), seed_(seed), nodes_(1) {}

LapLog::~LapLog() = default;

void LapLog::clear(Stages stages) {
  stages_ = stages;
  runs_ = 0;
  events_used_ = 0;
  queued_.clear();
  records_.clear();
  for (Node& node : nodes_) {
    node.seconds = node.entries = 0;
    node.counters.clear();
  }
}

at::Generator& LapLog::generator() {
  if (!generator_) {
    generator_ = ops_.make_generator(stream_.device());
    generator_->set_current_seed(seed_);
  }
  return *generator_;
}

std::size_t LapLog::child(std::string_view name) {
  const std::size_t parent = open_node();
  for (const std::size_t node : nodes_[parent].children) {
    if (nodes_[node].name == name) {
      return node;
    }
  }
  nodes_[parent].children.push_back(nodes_.size());
  nodes_.push_back({.name = std::string(name), .parent = parent});
  return nodes_.size() - 1;
}

std::size_t LapLog::record_event() {
  if (events_used_ == events_.size()) {
    events_.push_back(timing_event(stream_.device_type()));
  }
  events_[events_used_].record(stream_);
  return events_used_++;
}

std::size_t LapLog::enter(std::string_view name) {
  const std::size_t node = child(name);
  OpenStage stage{.node = node};
  ops_.push_range(nodes_[node].name);
  if (stages_ == Stages::traced) {
    stage.trace = std::make_shared<at::RecordFunction>(at::RecordScope::USER_SCOPE);
    if (stage.trace->isActive()) {
      stage.trace->before(nodes_[node].name);
    }
  }
  if (stream_.device().is_cpu()) {
    stage.start = ops_.now();
  } else if (stages_ != Stages::untimed) {
    stage.start_event = record_event();
  }
  open_.push_back(std::move(stage));
  if (on_stage_change) {
    on_stage_change();
  }
  return open_.size() - 1;
}

void LapLog::leave(std::size_t depth) noexcept {
  while (open_.size() > depth) {
    const OpenStage& stage = open_.back();
    try {
      if (stream_.device().is_cpu()) {
        nodes_[stage.node].seconds += (ops_.now() - stage.start).count();
      } else if (stages_ != Stages::untimed) {
        queued_.push_back({stage.node, stage.start_event, record_event()});
      }
      ++nodes_[stage.node].entries;
    } catch (const std::exception&) {
      // A device that has failed takes no event. The timer's next wait reports the fault.
      stages_ = Stages::untimed;
    }
    ops_.pop_range();
    open_.pop_back();
    if (on_stage_change) {
      on_stage_change();
    }
  }
}

bool LapLog::ready() const { return events_used_ == 0 || events_[events_used_ - 1].query(); }

std::string LapLog::path_of(std::size_t node) const {
  const std::size_t parent = nodes_[node].parent;
  return parent == 0 ? nodes_[node].name : path_of(parent) + "/" + nodes_[node].name;
}

void LapLog::fill_counters(Sample& sample) const {
  struct Total {
    double amount = 0;
    double seconds = 0;
    bool whole_run = false;
  };
  const auto runs = static_cast<double>(runs_);
  std::map<std::string, Total> totals;
  for (const Node& node : nodes_) {
    for (const auto& [name, amount] : node.counters) {
      Total& total = totals[name];
      total.amount += amount / runs;
      total.seconds += node.seconds / runs;
      total.whole_run = total.whole_run || &node == nodes_.data();
    }
  }
  for (const auto& [name, total] : totals) {
    sample.metrics[name] = {total.amount};
    if (const double seconds = total.whole_run ? sample.seconds : total.seconds; seconds > 0) {
      sample.metrics[name + "_per_second"] = {total.amount / seconds, "1/s", Better::higher};
    }
  }
}

std::map<std::string, Metric> LapLog::figures() const {
  std::map<std::string, Metric> figures;
  for (const Node& node : nodes_) {
    for (const auto& [name, amount] : node.counters) {
      figures[name].value += amount;
    }
  }
  for (const auto& [name, metric] : records_) {
    figures[name] = metric;
  }
  return figures;
}

void LapLog::fill(Sample& sample) {
  if (runs_ == 0) {
    return;
  }
  for (const QueuedStage& stage : queued_) {
    nodes_[stage.node].seconds +=
        time_between(events_[stage.start_event], events_[stage.stop_event]).count();
  }
  queued_.clear();
  const auto runs = static_cast<double>(runs_);
  for (std::size_t node = 1; node < nodes_.size(); ++node) {
    if (stages_ != Stages::untimed && nodes_[node].entries > 0) {
      sample.stages.push_back(
          {path_of(node), nodes_[node].seconds / runs, nodes_[node].entries / runs});
    }
  }
  fill_counters(sample);
  for (const auto& [name, metric] : records_) {
    sample.metrics[name] = metric;
  }
}

}  // namespace detail

Lap::Stage::~Stage() { log_.leave(span_); }

at::Device Lap::device() const { return log_.stream_.device(); }

at::Generator& Lap::generator() {
  at::Generator& generator = log_.generator();
  // What replays a graph seeds it, since seeding cannot be recorded.
  if (!std::exchange(log_.seeded_, true) && !log_.ops_.is_capturing()) {
    generator.set_current_seed(log_.seed_);
  }
  return generator;
}

bool Lap::checking() const { return log_.checking_; }

Lap::Stage Lap::stage(std::string_view name) { return {log_, log_.enter(name)}; }

void Lap::count(std::string_view name, double amount) {
  auto& counters = log_.nodes_[log_.open_node()].counters;
  const auto counter =
      std::ranges::find_if(counters, [&](const auto& entry) { return entry.first == name; });
  if (counter == counters.end()) {
    counters.emplace_back(name, amount);
  } else {
    counter->second += amount;
  }
}

void Lap::record(const std::string& name, Metric metric) {
  log_.records_[name] = std::move(metric);
}

void Lap::backend_took_effect() { log_.backend_took_effect_ = true; }

void Lap::outputs_vary() { log_.outputs_vary_ = true; }

void Lap::note(const std::string& name, std::string text) { log_.notes_[name] = std::move(text); }

}  // namespace torchlap
