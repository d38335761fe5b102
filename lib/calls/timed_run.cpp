#include "calls/timed_run.hpp"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "calls/observer.hpp"
#include "timing/marks.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {

class StepRecorder {
 public:
  StepRecorder(c10::Stream stream, const TimedKinds& kinds, const MarkedSteps& marked)
      : marks_(stream), kinds_(kinds), marked_(marked) {
    marks_.reserve(marked.size());
    timeline_.steps.reserve(marked.empty() ? kMaxMarks : marked.back() + 1);
    marks_.restart();
  }

  /// A destructor or a callback calls it, so `finish` throws in its place if the device has failed.
  void add(RunStep step) noexcept {
    try {
      add_or_throw(step);
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  void start_operator(std::string_view name) {
    if (open_operators_++ == 0) {
      add(static_cast<RunStep>(1 + std::hash<std::string_view>()(name) % 0xffff));
    }
  }

  void end_operator() {
    if (--open_operators_ == 0) {
      add(kOperatorEnd);
    }
  }

  bool wants(std::string_view kind) const { return kinds_.contains(kind); }

  void start_call(std::string_view part) {
    constexpr std::size_t kMaxParts = 16;
    called_on_other_stream_ = called_on_other_stream_ || !marks_.follow_current_stream();
    std::vector<std::string>& parts = timeline_.parts;
    if (parts.size() >= kMaxParts && std::ranges::count(parts, part) == 0) {
      part = "other shapes";
    }
    const auto index = std::ranges::find(parts, part) - parts.begin();
    if (index == std::ssize(parts)) {
      parts.emplace_back(part);
    }
    add(static_cast<RunStep>(kCallStart - index));
  }

  Timeline finish() {
    if (failure_) {
      std::rethrow_exception(failure_);
    }
    marks_.wait();
    if (called_on_other_stream_) {
      throw Unsupported("the pipeline makes its calls on other threads or streams");
    }
    double seconds = 0;
    for (std::size_t mark = 0; mark < marks_.size(); ++mark) {
      seconds += mark == 0 ? 0 : marks_.seconds_after(mark - 1);
      timeline_.seconds.push_back(seconds);
    }
    return std::move(timeline_);
  }

 private:
  void add_or_throw(RunStep step) {
    const std::size_t taken = marks_.size();
    if (marked_.empty() ? taken < kMaxMarks
                        : taken < marked_.size() && marked_[taken] == std::ssize(timeline_.steps)) {
      marks_.add();
    }
    timeline_.steps.push_back(step);
  }

  /// Of a run that marks every step. On a GPU each mark is an event, which holds memory.
  static constexpr std::size_t kMaxMarks = 100'000;

  Marks marks_;
  const TimedKinds& kinds_;
  const MarkedSteps& marked_;
  Timeline timeline_;
  std::exception_ptr failure_;
  int open_operators_ = 0;
  bool called_on_other_stream_ = false;
};

namespace {

/// Null inside a TimedCall.
thread_local StepRecorder* step_recorder = nullptr;

/// Not a region of torch.compile or a custom autograd function, which would hide the operators in
/// it.
bool is_step(const OperatorCall& call) {
  return step_recorder != nullptr && call.name.find("::") != std::string_view::npos;
}

}  // namespace

Timeline time_run(c10::Stream stream, const TimedKinds& kinds, const MarkedSteps& marked,
                  const std::function<void()>& run) {
  StepRecorder recorder(stream, kinds, marked);
  const bool times_regions = recorder.wants(kCompiledKind);
  int open_regions = 0;
  const auto start = [&](const OperatorCall& call) {
    if (times_regions && is_compiled_region(call) && open_regions++ == 0) {
      recorder.start_call(kCompiledKind);
    } else if (open_regions == 0 && is_step(call)) {
      recorder.start_operator(call.name);
    }
  };
  const auto end = [&](const OperatorCall& call) {
    if (times_regions && is_compiled_region(call) && --open_regions == 0) {
      recorder.add(kCallEnd);
    } else if (open_regions == 0 && is_step(call)) {
      recorder.end_operator();
    }
  };
  observe_operators({start, end}, [&] {
    StepRecorder* const outer = std::exchange(step_recorder, &recorder);
    const auto stop = c10::make_scope_exit([&] { step_recorder = outer; });
    recorder.add(kCallEnd);
    run();
    recorder.add(kCallEnd);
  });
  return recorder.finish();
}

bool TimedCall::is_wanted(std::string_view kind) {
  return step_recorder != nullptr && step_recorder->wants(kind);
}

TimedCall::TimedCall(std::string_view kind, std::string_view part)
    : recorder_(is_wanted(kind) ? step_recorder : nullptr) {
  if (recorder_ != nullptr) {
    // An observer's cost for each operator would count against a kernel that is made of many.
    unobserved_.emplace(false);
    recorder_->start_call(part);
    step_recorder = nullptr;
  }
}

TimedCall::~TimedCall() {
  if (recorder_ != nullptr) {
    recorder_->add(kCallEnd);
    step_recorder = recorder_;
  }
}

}  // namespace torchlap::detail
