#include "calls/layer_clock.hpp"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "calls/layers.hpp"
#include "calls/observer.hpp"
#include "results/breakdown_names.hpp"
#include "timing/marks.hpp"

namespace torchlap::detail {
namespace {

std::string kind_of_operator(std::string_view name) {
  if (name == "aten::linear" || name == "aten::addmm" || name == "aten::mm" ||
      name.starts_with("quantized::linear")) {
    return kLinearKind;
  }
  if (name.find("attention") != std::string_view::npos) {
    return kAttentionKind;
  }
  return name.starts_with("aten::conv") ? kConvolutionKind : "";
}

/// Gives each name a number, from 1. The empty name is 0.
class Names {
 public:
  int number_of(std::string_view name) {
    if (const auto known = numbers_.find(name); known != numbers_.end()) {
      return known->second;
    }
    const auto number = static_cast<int>(names_.size());
    return numbers_[names_.emplace_back(name)] = number;
  }
  const std::string& operator[](int number) const { return names_[number]; }

 private:
  std::deque<std::string> names_{""};
  std::unordered_map<std::string_view, int> numbers_{{"", 0}};
};

/// Where in a run some time is spent. Each is a number of Names, but for the stage.
struct Place {
  int layer = 0;
  int stage = 0;
  int outer_operator = 0;
  /// The outermost operator's first sizes, where layers tell too little.
  int sizes = 0;
  int inner_operator = 0;

  bool operator==(const Place&) const = default;
  struct Hash {
    std::size_t operator()(const Place& p) const {
      return c10::get_hash(p.layer, p.stage, p.outer_operator, p.sizes, p.inner_operator);
    }
  };
};

struct Spent {
  double calls = 0;
  double host = 0;
  double device = 0;
  double idle = 0;
  /// The part of `host` that watching took.
  double watching = 0;
  /// Of matrix products.
  double operations = 0;
  double bytes = 0;
  at::ScalarType dtype = at::kFloat;
};

class LayerClock final : public LayerWatcher {
 public:
  LayerClock(LapLog& log, const WatchCosts& costs, OtherThreads& other_threads)
      : log_(log),
        costs_(costs),
        other_threads_(other_threads),
        on_cpu_(log.stream().device().is_cpu()),
        marks_(log.stream()) {}

  void watch(const std::function<void()>& run) {
    const OperatorObserver observer{[this](const OperatorCall& call) { start(call); },
                                    [this](const OperatorCall& call) { end(call); },
                                    /*wants_arguments=*/true};
    log_.on_stage_change = [this] { move_on(0, /*marks=*/true); };
    const auto stop = c10::make_scope_exit([&] { log_.on_stage_change = nullptr; });
    const auto timed_run = [&] {
      marks_.restart();
      began_ = read_at_ = marks_.host_clock();
      move_on(0, /*marks=*/true);
      run();
      move_on(0, /*marks=*/true);
    };
    watch_layers(*this, [&] { observe_operators(observer, timed_run); });
  }

  bool only_times() const override { return true; }

  void skip() override {
    move_on(0, /*marks=*/true);
    current_ = &skipped_;
    if (!on_cpu_ && !stretches_.empty()) {
      stretches_.back().spent = &skipped_;
    }
  }

  void resume() override { move_on(0, /*marks=*/true); }

  void enter(std::string_view name, bool is_whole_path, LayerValues& /*inputs*/) override {
    const std::string& outer = names_[place_.layer];
    open_layers_.push_back(place_.layer);
    place_.layer = is_whole_path || outer.empty()
                       ? names_.number_of(name)
                       : names_.number_of(path_.assign(outer).append(".").append(name));
    parents_.try_emplace(place_.layer, open_layers_.back());
    move_on(costs_.layer / 2, /*marks=*/true);
    ++current_->calls;
  }

  void leave(LayerValues& /*outputs*/) override {
    place_.layer = open_layers_.back();
    open_layers_.pop_back();
    move_on(costs_.layer / 2, /*marks=*/true);
  }

  WatchedRun finish(const LeastTime& least_time);

  double longest_pause() const { return longest_pause_ / std::max(run_seconds_, 1e-9); }

 private:
  /// On a GPU, the work from one event to the next.
  struct Stretch {
    Spent* spent;
    /// When the host queued its first event, since the run began.
    double queued = 0;
    double watching = 0;
    /// It launches many kernels, so the device need not wait for its last.
    bool launches_many = false;
  };

  void start(const OperatorCall& call) {
    if (compiled_depth_ > 0 || (!is_compiled_region(call) && !is_operator(call))) {
      compiled_depth_ += compiled_depth_ > 0 ? 1 : 0;
      return;
    }
    const bool is_outermost = open_operators_.empty();
    compiled_depth_ = is_compiled_region(call) ? 1 : 0;
    ran_compiled_code_ = ran_compiled_code_ || compiled_depth_ > 0;
    open_operators_.push_back(place_.inner_operator);
    const int name = names_.number_of(compiled_depth_ > 0 ? "compiled code" : call.name);
    if (is_outermost) {
      place_.outer_operator = name;
      place_.sizes = open_layers_.size() < 2 ? sizes_of(call) : 0;
    }
    place_.inner_operator = on_cpu_ ? name : place_.outer_operator;
    move_on((is_outermost ? costs_.outer_operator : costs_.inner_operator) / 2, is_outermost);
    current_->calls += on_cpu_ || is_outermost ? 1 : 0;
    if (is_outermost) {
      count_product(call);
    }
  }

  void end(const OperatorCall& call) {
    if (compiled_depth_ > 0 ? --compiled_depth_ > 0
                            : !is_operator(call) || open_operators_.empty()) {
      return;
    }
    place_.inner_operator = open_operators_.back();
    open_operators_.pop_back();
    const bool is_outermost = open_operators_.empty();
    if (is_outermost) {
      place_.outer_operator = place_.sizes = 0;
    }
    move_on((is_outermost ? costs_.outer_operator : costs_.inner_operator) / 2, is_outermost);
  }

  /// Not a custom autograd function or the like, which would hide the operators in it.
  static bool is_operator(const OperatorCall& call) {
    return call.name.find("::") != std::string_view::npos;
  }

  int sizes_of(const OperatorCall& call) {
    path_.clear();
    for (const c10::IValue& argument :
         call.arguments.slice(0, std::min<std::size_t>(call.arguments.size(), 2))) {
      if (has_sizes(argument)) {
        fmt::format_to(std::back_inserter(path_), " [{}]",
                       fmt::join(argument.toTensor().sizes(), "x"));
      }
    }
    return names_.number_of(path_);
  }

  static bool has_sizes(const c10::IValue& value) {
    return value.isTensor() && value.toTensor().defined() && !value.toTensor().is_nested() &&
           !value.toTensor().unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  }

  void count_product(const OperatorCall& call) {
    const std::size_t first = call.name == "aten::addmm" ? 1 : 0;
    if ((first == 0 && call.name != "aten::linear" && call.name != "aten::mm") ||
        call.arguments.size() < first + 2 || !has_sizes(call.arguments[first]) ||
        !has_sizes(call.arguments[first + 1])) {
      return;
    }
    const at::Tensor& rows = call.arguments[first].toTensor();
    const at::Tensor& weight = call.arguments[first + 1].toTensor();
    if (rows.dim() > 0 && rows.numel() > 0 && weight.is_floating_point()) {
      const auto weights = static_cast<double>(weight.numel());
      current_->operations +=
          2 * weights * static_cast<double>(rows.numel()) / static_cast<double>(rows.size(-1));
      current_->bytes += (weights + static_cast<double>(rows.numel())) *
                         static_cast<double>(weight.element_size());
      current_->dtype = weight.scalar_type();
    }
  }

  /// Ends the time of the current place, and begins that of `place_`. They share the `cost`.
  void move_on(double cost, bool marks) {
    const Seconds now = marks_.host_clock();
    const double host = (now - std::exchange(read_at_, now)).count();
    spend(host, (std::exchange(last_cost_, cost) + cost) / 2);
    place_.stage = static_cast<int>(log_.open_node());
    current_place_ = place_;
    current_ = &spent_[place_];
    if (on_cpu_) {
      return;
    }
    if (!stretches_.empty()) {
      stretches_.back().watching += marks ? cost / 2 : cost;
    }
    if (marks && marks_.size() < kMaxEvents) {
      left_the_stream_ = left_the_stream_ || !marks_.follow_current_stream();
      marks_.add();
      stretches_.push_back({current_, (now - began_).count(), cost / 2, compiled_depth_ > 0});
    } else if (marks) {
      ran_out_of_events_ = true;
    }
  }

  /// Adds to the current place's time, but for the part in which only other threads ran operators.
  void spend(double host, double watching) {
    const double busy = std::min(other_threads_.take_busy_seconds(), host);
    const bool is_pause = current_ != &skipped_ && current_place_.outer_operator == 0;
    run_seconds_ += current_ != &skipped_ ? host : 0;
    longest_pause_ = std::max(longest_pause_, is_pause ? host : 0);
    const bool is_shared = is_pause && busy > 0;
    const double share = is_shared ? busy / host : 0;
    current_->host += (1 - share) * host;
    current_->watching += (1 - share) * watching;
    if (!is_shared) {
      return;
    }
    Place theirs = current_place_;
    theirs.outer_operator = theirs.inner_operator = names_.number_of(kOtherThreads);
    spent_[theirs].host += busy;
    spent_[theirs].watching += share * watching;
    // No event parts the device's work. A thread that launches all of it, as autograd's does, is
    // outside operators for some of the time.
    if (!stretches_.empty() && busy > host / 4) {
      stretches_.back().spent = &spent_[theirs];
      stretches_.back().launches_many = true;
    }
  }

  /// The device can start a stretch's work only once the host has queued it.
  void add_device_times() {
    marks_.wait();
    double reached = 0;
    for (std::size_t i = 0; i + 1 < stretches_.size(); ++i) {
      const double seconds = marks_.seconds_after(i);
      const double waited = stretches_[i].launches_many
                                ? 0
                                : std::clamp(stretches_[i + 1].queued - reached, 0.0, seconds);
      const double for_watching = std::min(stretches_[i].watching, waited);
      stretches_[i].spent->device += seconds - for_watching;
      stretches_[i].spent->idle += waited - for_watching;
      reached += seconds;
    }
  }

  std::string layer_text(const Place& place, bool by_layers) const {
    const std::string stage = place.stage == 0 ? "" : log_.path_of(place.stage);
    if (by_layers) {
      return place.layer != 0 ? names_[place.layer]
             : stage.empty()  ? "(in no layer)"
                              : fmt::format("(in the stage {})", stage);
    }
    return (stage.empty() ? "" : stage + ": ") +
           (place.outer_operator == 0 ? "(between operators)"
                                      : names_[place.outer_operator] + names_[place.sizes]);
  }

  /// Each holds some of the device's memory.
  static constexpr std::size_t kMaxEvents = 400'000;

  LapLog& log_;
  WatchCosts costs_;
  OtherThreads& other_threads_;
  bool on_cpu_;
  Marks marks_;
  Names names_;
  std::string path_;
  Place place_;
  std::vector<int> open_layers_;
  /// The layer that first called each.
  std::unordered_map<int, int> parents_;
  std::vector<int> open_operators_;
  /// The open calls from that of a compiled region on, which is one row.
  int compiled_depth_ = 0;
  bool ran_compiled_code_ = false;
  std::unordered_map<Place, Spent, Place::Hash> spent_;
  Spent skipped_;
  /// Where the time since `read_at_` goes.
  Spent* current_ = &skipped_;
  Place current_place_;
  double last_cost_ = 0;
  double run_seconds_ = 0;
  double longest_pause_ = 0;
  Seconds began_{};
  Seconds read_at_{};
  std::vector<Stretch> stretches_;
  bool ran_out_of_events_ = false;
  bool left_the_stream_ = false;
};

WatchedRun LayerClock::finish(const LeastTime& least_time) {
  if (!on_cpu_) {
    add_device_times();
  }
  std::set<int> layers;
  for (const auto& [place, spent] : spent_) {
    layers.insert(place.layer);
  }
  // A scripted model is one layer, which says nothing.
  const bool by_layers = layers.size() > (ran_compiled_code_ ? 1 : 2);
  std::map<std::tuple<std::string, std::string, std::string>, WatchedTime> times;
  const auto entry = [&](const std::string& layer, const std::string& name,
                         const std::string& kind) -> WatchedTime& {
    return times.try_emplace({layer, name, kind}, WatchedTime{layer, name, kind}).first->second;
  };
  for (const auto& [place, spent] : spent_) {
    const std::string layer = layer_text(place, by_layers);
    WatchedTime& time =
        entry(layer, names_[place.inner_operator], kind_of_operator(names_[place.outer_operator]));
    if (by_layers && place.layer != 0) {
      time.parent =
          layer_text({.layer = parents_.at(place.layer), .stage = place.stage}, by_layers);
    }
    const double host = std::max(spent.host - spent.watching, 0.0);
    time.calls += by_layers || place.outer_operator != 0 ? spent.calls : 0;
    time.seconds += on_cpu_ ? host : spent.device;
    time.host_seconds += on_cpu_ ? 0 : host;
    time.idle_seconds += spent.idle;
    if (least_time && spent.operations > 0) {
      time.least_seconds += least_time(spent.dtype, spent.operations, spent.bytes);
    }
    if (!by_layers && place.outer_operator != 0 && place.inner_operator == place.outer_operator) {
      entry(layer, "", "").calls += spent.calls;
    }
  }
  if (left_the_stream_) {
    throw Unsupported("the pipeline works on other streams");
  }
  if (ran_out_of_events_) {
    throw Unsupported(fmt::format("a run needs more than {} events", kMaxEvents));
  }
  WatchedRun run;
  for (auto& [key, time] : times) {
    run.push_back(std::move(time));
  }
  return run;
}

}  // namespace

WatchCosts measure_watch_costs(c10::Stream stream,
                               const std::function<void(std::int64_t)>& call_layers) {
  constexpr std::int64_t kCalls = 128;
  constexpr int kTries = 3;
  DeviceOps& ops = ops_for(stream.device());
  LapLog log(stream, 0);
  const auto added_to = [&](const std::function<void(std::int64_t)>& work) {
    const auto least_for = [&](std::int64_t calls) {
      Seconds least = Seconds::max();
      for (int i = 0; i < kTries; ++i) {
        const Seconds start = ops.now();
        work(calls);
        least = std::min(least, ops.now() - start);
      }
      return least.count();
    };
    // The difference leaves out what is done once for any number of calls.
    const auto fastest = [&] { return (least_for(1 + kCalls) - least_for(1)) / kCalls; };
    double watched = 0;
    OtherThreads other_threads;
    LayerClock clock(log, {}, other_threads);
    const auto run = [&] {
      LayerValues none;
      clock.enter("outer", true, none);  // most calls lie inside layers
      clock.enter("inner", true, none);
      watched = fastest();
    };
    other_threads.watch([&] { clock.watch(run); });
    return std::max(watched - fastest(), 0.0);
  };
  const at::Tensor matrix = at::empty({1, 1});
  const auto repeat = [&](const auto& call) {
    return added_to([&](std::int64_t calls) {
      while (calls-- > 0) {
        call();
      }
    });
  };
  WatchCosts costs{.layer = added_to(call_layers),
                   .outer_operator = repeat([&] { return matrix.as_strided({1}, {1}); })};
  // t calls transpose, which calls as_strided.
  costs.inner_operator =
      std::max(repeat([&] { return matrix.t(); }) - costs.outer_operator, 0.0) / 2;
  return costs;
}

Watched watch_run(LapLog& log, const WatchCosts& costs, const LeastTime& least_time,
                  OtherThreads& other_threads, const std::function<void()>& run) {
  LayerClock clock(log, costs, other_threads);
  clock.watch(run);
  return {clock.finish(least_time), clock.longest_pause()};
}

}  // namespace torchlap::detail
