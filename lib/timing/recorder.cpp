#include "torchlap/timing/recorder.hpp"

#include <fmt/format.h>

#include <exception>
#include <mutex>

#include "schedule/sample_log.hpp"
#include "timing/lap_log.hpp"

namespace torchlap {
namespace {

constexpr std::string_view kRequestStage = "request";

}  // namespace

struct Recorder::Entry {
  Entry(std::pair<std::string, std::string> names, c10::Stream stream)
      : kind(std::move(names)), log(stream, 0), lap(log) {}

  /// The whole request is the outermost stage.
  detail::Sample sample() {
    detail::Sample sample;
    log.fill(sample);
    sample.seconds = sample.stages.at(0).seconds;
    sample.stages.erase(sample.stages.begin());
    for (StageTime& stage : sample.stages) {
      stage.name.erase(0, kRequestStage.size() + 1);
    }
    return sample;
  }

  std::pair<std::string, std::string> kind;
  detail::LapLog log;
  Lap lap;
  int exceptions = std::uncaught_exceptions();
};

struct Recorder::State {
  /// Moves what the device has finished into the logs. The mutex is held.
  void collect() {
    // Streams run in order, so behind one unfinished request its stream's others are unfinished
    // too.
    std::vector<c10::Stream> busy;
    std::erase_if(unfinished, [&](const std::unique_ptr<Entry>& entry) {
      if (std::ranges::count(busy, entry->log.stream()) > 0) {
        return false;
      }
      try {
        if (!entry->log.ready()) {
          busy.push_back(entry->log.stream());
          return false;
        }
        if (logs.size() < options.max_kinds || logs.contains(entry->kind)) {
          detail::SampleLog& log = logs.try_emplace(entry->kind, options.max_samples).first->second;
          log.add(entry->sample(), log.added());
        } else {
          ++dropped;
        }
      } catch (const std::exception&) {
        ++failed;  // the device has failed, which the server will learn from its own calls
      }
      return true;
    });
  }

  std::string name;
  RecorderOptions options;
  Params environment;
  std::mutex mutex;
  std::vector<std::unique_ptr<Entry>> unfinished;
  std::map<std::pair<std::string, std::string>, detail::SampleLog> logs;
  std::int64_t dropped = 0;
  std::int64_t failed = 0;
};

Recorder::Request::Request(State& state, std::unique_ptr<Entry> entry)
    : state_(state), entry_(std::move(entry)) {
  entry_->log.begin_run();
  entry_->log.enter(kRequestStage);
}

Recorder::Request::~Request() {
  entry_->log.leave(0);
  const std::scoped_lock lock(state_.mutex);
  state_.collect();
  if (std::uncaught_exceptions() > entry_->exceptions) {
    ++state_.failed;
  } else if (state_.unfinished.size() >= state_.options.max_unfinished) {
    ++state_.dropped;
  } else {
    state_.unfinished.push_back(std::move(entry_));
  }
}

Lap& Recorder::Request::lap() { return entry_->lap; }

Recorder::Recorder(std::string name, RecorderOptions options) : state_(std::make_unique<State>()) {
  if (options.max_samples == 0 || options.max_kinds == 0 || options.max_unfinished == 0) {
    throw InputError("a recorder's limits must be above 0");
  }
  options.device = detail::resolve_device(options.device);
  state_->name = std::move(name);
  state_->options = options;
  state_->environment = detail::describe_machine().update(
      {{"device", options.device.str()}, {"device_name", device_name(options.device)}});
}

Recorder::~Recorder() = default;

Recorder::Request Recorder::start(std::string workload, std::string backend) {
  return {*state_, std::make_unique<Entry>(std::pair(std::move(workload), std::move(backend)),
                                           detail::current_stream(state_->options.device))};
}

Results Recorder::results() {
  Results results{
      .study = state_->name, .complete = true, .environment = state_->environment, .paired = false};
  std::unique_lock lock(state_->mutex);
  state_->collect();
  const auto logs = state_->logs;
  if (state_->dropped > 0) {
    results.warnings.push_back(
        fmt::format("{} requests were dropped at the recorder's limits", state_->dropped));
  }
  if (state_->failed > 0) {
    results.warnings.push_back(
        fmt::format("{} requests failed, and were not timed", state_->failed));
  }
  lock.unlock();  // requests need not wait for the sorting below

  for (const auto& [kind, log] : logs) {
    CellResult& cell = results.cells.emplace_back(
        CellResult{.workload = kind.first, .backend = kind.second, .status = Status::ok});
    log.summarise(cell);
    cell.metrics["requests"] = {static_cast<double>(log.added())};
  }
  return results;
}

}  // namespace torchlap
