#include "calls/layers.hpp"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include <random>

#include "calls/float_survey.hpp"
#include "calls/observer.hpp"
#include "checks/output_watch.hpp"
#include "tensors/autocast.hpp"
#include "tensors/dtypes.hpp"
#include "timing/device_ops.hpp"
#include "timing/math_mode.hpp"

namespace torchlap::detail {
namespace {

thread_local LayerWatcher* wanting_watcher = nullptr;

bool lets_cudnn_use_tf32(const OperatorCall& call) {
  if (!calls_cudnn(call) || call.arguments.empty() || !call.arguments.front().isTensor()) {
    return false;
  }
  const at::Tensor& input = call.arguments.front().toTensor();
  return input.is_cuda() && input.scalar_type() == at::kFloat &&
         allows_tf32(/*in_convolutions=*/true);
}

thread_local const LayerTracker* newest_tracker = nullptr;

bool picks_the_best(const OperatorCall& call) {
  constexpr std::array kNames{"aten::topk", "aten::argmax", "aten::argsort", "aten::sort"};
  return std::ranges::count(kNames, call.name) > 0 ||
         (call.name == "aten::max" && call.overload == "dim");
}

class LayerFollower final : public LayerTracker {
  bool on_enter(const LayerCall& /*call*/, LayerValues& /*inputs*/) override { return true; }
  void on_leave(const LayerCall& /*call*/, LayerValues& /*outputs*/) override {}
};

class LayerRecorder final : public LayerTracker {
 public:
  LayerRecorder(std::uint64_t seed, std::int64_t max_bytes) : random_(seed), room_(max_bytes) {}

  LayerRecord record;

 private:
  /// A call that is being kept, and its place in the order of keeping.
  struct Kept {
    std::string key;
    std::int64_t bytes = 0;
  };

  bool on_enter(const LayerCall& call, LayerValues& inputs) override {
    // Steps differ little, and watching inside them takes time.
    constexpr std::int64_t kOpenedSteps = 8;
    constexpr double kCallsOfAStep = 64;
    const double rank = call.is_outermost ? static_cast<double>(call.step) / kCallsOfAStep
                                          : static_cast<double>(call.step) +
                                                static_cast<double>(call.repeat) / kCallsOfAStep +
                                                std::uniform_real_distribution(0.5, 1.0)(random_);
    record.outermost_calls += call.is_outermost ? 1 : 0;
    record.steps = std::max(record.steps, call.step + 1);
    const bool opens = call.step < kOpenedSteps && static_cast<double>(call.step) < worst_rank_;
    ranks_.emplace_back(rank, call.number);
    if (rank < worst_rank_) {
      kept_[ranks_.back()] = {call.key};
      record.calls[call.key] = {.first = call.number, .is_opened = opens};
      keep(inputs, &RecordedCall::inputs);
    }
    return opens;
  }

  void on_leave(const LayerCall& call, LayerValues& outputs) override {
    if (const auto recorded = record.calls.find(call.key); recorded != record.calls.end()) {
      recorded->second.end = calls_so_far();
      recorded->second.epsilon = epsilon();
      recorded->second.used_tf32 = call.used_tf32;
      recorded->second.follows_tf32 = used_tf32();
      keep(outputs, &RecordedCall::outputs);
    }
    ranks_.pop_back();
  }

  /// Adds copies to the innermost open call, unless that call is dropped to make room.
  void keep(const LayerValues& values, LayerValues RecordedCall::* side) {
    constexpr std::int64_t kBytesOfAnEntry = 512;
    std::int64_t bytes = kBytesOfAnEntry;
    for (const auto& [name, tensor] : values) {
      bytes += is_comparable(tensor) ? tensor.numel() * tensor.element_size() : 0;
    }
    const Rank own = ranks_.back();
    // One call that is far too large must not push out all the others.
    if (bytes > room_ && bytes > room_ + bytes_ranked_after(own)) {
      drop(kept_.find(own));
      return;
    }
    while (bytes > room_) {
      worst_rank_ = kept_.rbegin()->first.first;
      drop(std::prev(kept_.end()));
    }
    room_ -= bytes;
    kept_[own].bytes += bytes;
    for (const auto& [name, tensor] : values) {
      if (is_comparable(tensor)) {
        (record.calls[kept_[own].key].*side)
            .push_back({name, tensor.detach().to(at::kCPU, tensor.scalar_type(), false, true,
                                                 at::MemoryFormat::Contiguous)});
      }
    }
  }

  using Rank = std::pair<double, std::int64_t>;

  std::int64_t bytes_ranked_after(Rank rank) const {
    std::int64_t bytes = 0;
    for (auto kept = kept_.upper_bound(rank); kept != kept_.end(); ++kept) {
      bytes += kept->second.bytes;
    }
    return bytes;
  }

  void drop(std::map<Rank, Kept>::iterator kept) {
    room_ += kept->second.bytes;
    record.calls.erase(kept->second.key);
    kept_.erase(kept);
  }

  std::mt19937_64 random_;
  std::int64_t room_;
  /// The call with the highest rank is the first to go.
  std::map<Rank, Kept> kept_;
  /// Calls from this rank on have had to go, so no more of them are copied.
  double worst_rank_ = std::numeric_limits<double>::infinity();
  /// Of the open calls.
  std::vector<Rank> ranks_;
};

}  // namespace

LayerWatcher* layer_watcher() noexcept { return wanting_watcher; }

void watch_layers(LayerWatcher& watcher, const std::function<void()>& run) {
  LayerWatcher* const outer = std::exchange(wanting_watcher, &watcher);
  const auto stop = c10::make_scope_exit([&] { wanting_watcher = outer; });
  run();
}

void follow_layers(const std::function<void()>& run) { LayerFollower().watch(run); }

std::string current_layer() {
  return newest_tracker == nullptr || newest_tracker->open_.empty()
             ? ""
             : newest_tracker->open_.back().path;
}

OutsideTheModel::OutsideTheModel() : watcher_(std::exchange(wanting_watcher, nullptr)) {}
OutsideTheModel::~OutsideTheModel() { wanting_watcher = watcher_; }

bool LayerRecord::drops_steps() const {
  const auto is_outermost = [](const auto& call) {
    return call.first.find('/') == std::string::npos;
  };
  return std::ranges::count_if(calls, is_outermost) < outermost_calls;
}

bool is_comparable(const at::Tensor& tensor) {
  // A graph that is being recorded runs nothing, so there is nothing to read yet.
  return is_plain(tensor) && tensor.numel() > 0 && !tensor.is_complex() &&
         find_element_type(tensor.scalar_type()) != nullptr &&
         (!tensor.is_floating_point() || tensor.element_size() > 1) &&
         !tensor.unsafeGetTensorImpl()->is_python_dispatch() &&
         !ops_for(tensor.device()).is_capturing();
}

void LayerTracker::watch(const std::function<void()>& run) {
  const auto count = [this](const OperatorCall& call) {
    constexpr double kOperatorsOfARegion = 1e6;
    operators_ += is_compiled_region(call) ? kOperatorsOfARegion : call.depth == 0 ? 1 : 0;
    routes_ = routes_ || (!open_.empty() && picks_the_best(call));
    hides_steps_ = hides_steps_ || (open_.empty() && is_compiled_region(call));
    if (lets_cudnn_use_tf32(call)) {
      used_tf32_ = true;
      if (!open_.empty()) {
        open_.back().used_tf32 = true;
      }
    }
  };
  const LayerTracker* const older = std::exchange(newest_tracker, this);
  const auto stop = c10::make_scope_exit([&] { newest_tracker = older; });
  watch_layers(*this, [&] { observe_operators({count, {}, /*wants_arguments=*/true}, run); });
}

void LayerTracker::enter(std::string_view name, bool is_whole_path, LayerValues& inputs) {
  LayerCall call{.path = std::string(name), .number = calls_++, .is_outermost = open_.empty()};
  if (call.is_outermost) {
    call.step = steps_[call.path]++;
    call.key = fmt::format("{}#{}", call.path, call.step);
    repeats_.clear();
  } else {
    call.path = is_whole_path ? call.path : fmt::format("{}.{}", open_.back().path, name);
    call.step = open_.front().step;
    call.repeat = repeats_[call.path]++;
    call.key = fmt::format("{}/{}#{}", open_.front().key, call.path, call.repeat);
  }
  note_precision(inputs);
  open_.push_back(std::move(call));
  const bool opens = [&] {
    const OutsideTheModel outside;
    const NoAutocast exact;
    return on_enter(open_.back(), inputs);
  }();
  wanting_watcher = opens ? this : nullptr;
}

void LayerTracker::leave(LayerValues& outputs) {
  note_precision(outputs);
  wanting_watcher = this;
  const auto close = c10::make_scope_exit([&] { open_.pop_back(); });
  const OutsideTheModel outside;
  const NoAutocast exact;
  on_leave(open_.back(), outputs);
}

bool LayerTracker::hides_steps() const {
  return hides_steps_ || ops_for(device_).holds_graphs(device_);
}

void LayerTracker::note_precision(const LayerValues& values) {
  for (const auto& [name, tensor] : values) {
    if (tensor.defined() && tensor.is_floating_point() && tensor.element_size() > 1) {
      device_ = tensor.is_cuda() ? tensor.device() : device_;
      epsilon_ = std::max(epsilon_, epsilon_of(precision_in_force(tensor, /*convolves=*/false)));
    }
  }
}

LayerRecord record_layers(const std::function<void()>& run, std::uint64_t seed,
                          std::int64_t max_bytes) {
  LayerRecorder recorder(seed, max_bytes);
  recorder.watch(run);
  return std::move(recorder.record);
}

}  // namespace torchlap::detail
