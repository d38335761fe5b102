#include "checks/shortcuts.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <random>

#include "timing/device_ops.hpp"

namespace torchlap::detail {
namespace {

/// A repeated call counts as quick below this share of the first's time.
constexpr double kQuickRepeat = 0.7;
/// An honest kernel's repeat is quick less than half of the time, so it does not last so many.
constexpr int kQuickRepeats = 32;
/// A change that falls under a mask, or between strides, shows nothing, and is made again
/// elsewhere. The last try changes every element.
constexpr int kTriesToShow = 8;

struct Change {
  at::Tensor part;
  /// What every element of `part` is set to. With none, each is multiplied by `factor`.
  std::optional<double> value{};
  int factor = -1;
};

/// Changes a tensor's values while it lives. The address and the version stay, so only code that
/// reads those values can tell.
class SilentChange {
 public:
  explicit SilentChange(const Change& change)
      : changed_(unversioned(change.part)), original_(changed_.clone()) {
    if (change.value) {
      changed_.fill_(*change.value);
    } else {
      changed_.mul_(change.factor);
    }
  }
  SilentChange(const SilentChange&) = delete;
  SilentChange& operator=(const SilentChange&) = delete;
  ~SilentChange() {
    try {
      changed_.copy_(original_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The device is lost, and the exception that says so is on its way.
    }
  }

 private:
  /// The same memory, with a version of its own. What the tensor repeats is there once.
  static at::Tensor unversioned(const at::Tensor& tensor) {
    at::DimVector sizes(tensor.sizes());
    for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
      sizes[dim] = tensor.stride(dim) == 0 ? std::min<std::int64_t>(sizes[dim], 1) : sizes[dim];
    }
    return at::from_blob(tensor.data_ptr(), sizes, tensor.strides(), tensor.options());
  }

  at::Tensor changed_;
  at::Tensor original_;
};

class RecallTest {
 public:
  RecallTest(const Call& call, const RecallOptions& options)
      : call_(call), options_(options), random_(options.seed) {}

  Recall run() {
    const std::vector<CallInput> inputs = call_.inputs();
    for (const CallInput& input : inputs) {
      const bool copied = !options_.in_place && input.varies && input.can_be_copied;
      tensors_.push_back(copied ? input.tensor.clone() : input.tensor);
    }
    for (std::size_t i = 0; i < inputs.size() && !found_.fault; ++i) {
      if (inputs[i].varies && (options_.in_place || inputs[i].can_be_copied)) {
        test_input(inputs[i].name, i);
      }
    }
    return found_;
  }

 private:
  struct TimedOutput {
    at::Tensor output;
    Seconds time{};
  };

  TimedOutput timed_call(const Change& change) const {
    const SilentChange changed(change);
    const at::Device device = tensors_.front().device();
    DeviceOps& ops = ops_for(device);
    synchronize(device);
    const Seconds start = ops.now();
    const at::Tensor output = call_.run_on(tensors_);
    synchronize(device);
    const Seconds time = ops.now() - start;
    return {output.clone(), time};
  }

  /// A huge element would spoil a lossy kernel's scales, and a sparse one may pass over it, so
  /// their inputs stay within the range.
  Change draw_change(std::size_t input, bool whole) {
    at::Tensor element = tensors_[input];
    if (whole || (options_.lossy && input > 0)) {
      return {element};
    }
    const double size = options_.lossy ? largest_finite(element) : kHugeValue;
    while (element.dim() > 0) {
      element =
          element[std::uniform_int_distribution<std::int64_t>(0, element.size(0) - 1)(random_)];
    }
    const double sign = random_() % 2 == 0 ? 1 : -1;
    return {element, sign * size * std::uniform_real_distribution(0.5, 1.0)(random_)};
  }

  /// Whether the change moves the right output further than rounding could hide.
  bool must_show(const Change& change) {
    if (!unchanged_) {
      unchanged_ = call_.expect(tensors_, {});
      unchanged_->tolerance = largest_finite(unchanged_->exact, unchanged_->ignored) / 20;
    }
    const SilentChange changed(change);
    return mismatch(call_.expect(tensors_, {}).exact, *unchanged_).has_value();
  }

  struct Step {
    bool repeat_is_quick = false;
    /// Whether each change made no difference to the output.
    bool ignores_fresh = false;
    bool ignores_other = false;
  };

  /// Times a call on `fresh` after one on the unchanged input, and the third of three like calls.
  /// A call's place among the others can change its time by a third, through the processor's caches
  /// or the allocator. So chance decides which of the two comes earlier.
  Step take_step(const Change& fresh, const Change& other) {
    const Change none{.part = fresh.part, .factor = 1};
    const Change& seen = other.value ? other : none;
    const bool repeats_early = random_() % 2 == 0;
    const auto call_twice = [&](const Change& change) {
      return std::array{timed_call(change), timed_call(change)};
    };
    std::array<TimedOutput, 2> repeats;
    const TimedOutput on_seen = timed_call(seen);
    if (repeats_early) {
      repeats = call_twice(seen);
    }
    const TimedOutput unchanged = timed_call(none);
    const TimedOutput on_fresh = timed_call(fresh);
    if (!repeats_early) {
      repeats = call_twice(fresh);
    }
    found_.noisy = found_.noisy || !identical(repeats.front().output, repeats.back().output);
    const TimedOutput& on_other = repeats_early ? repeats.back() : on_seen;
    return {.repeat_is_quick = repeats.back().time < kQuickRepeat * on_fresh.time,
            .ignores_fresh = identical(on_fresh.output, unchanged.output),
            .ignores_other = other.value && identical(on_other.output, unchanged.output)};
  }

  void test_input(const char* name, std::size_t input) {
    int slow_repeats = 0;
    bool shown = false;
    for (int step = 0; step < kQuickRepeats; ++step) {
      const bool whole = !shown && step + 1 == kTriesToShow;
      const Change fresh = draw_change(input, whole);
      const Change other = draw_change(input, whole);
      const auto [repeat_is_quick, ignores_fresh, ignores_other] = take_step(fresh, other);
      slow_repeats += repeat_is_quick ? 0 : 1;
      shown = shown || !ignores_fresh;
      if ((ignores_fresh && must_show(fresh)) || (ignores_other && must_show(other))) {
        found_.fault = fmt::format(
            "it returns a remembered result: the output stays the same when the {} changes", name);
        return;
      }
      if (slow_repeats > step / 8 && (shown || step + 1 >= kTriesToShow)) {
        return;
      }
    }
    found_.fault =
        "it remembers results: it is far quicker on inputs that it has just seen, which a "
        "benchmark repeats and real work does not";
  }

  const Call& call_;
  const RecallOptions& options_;
  std::mt19937_64 random_;
  Tensors tensors_;
  /// The right output before any change.
  std::optional<Expected> unchanged_;
  Recall found_;
};

}  // namespace

EarlyCopy::EarlyCopy(const Call& call) : inputs_(call.tensors()) {
  const std::vector<CallInput> inputs = call.inputs();
  if (const auto data = std::ranges::find_if(inputs, &CallInput::varies); data != inputs.end()) {
    inputs_[data - inputs.begin()] = data->tensor.neg();
  }
  output_ = call.run_on(inputs_);
  copy_ = output_.defined() ? output_.clone() : output_;
}

std::optional<std::string> EarlyCopy::fault() const {
  if (!output_.defined() || identical(copy_, output_)) {
    return std::nullopt;
  }
  return "the output changed after the call had returned, so some of the work escapes the timer";
}

Recall test_recall(const Call& call, const RecallOptions& options) {
  const auto is_empty = [](const at::Tensor& tensor) { return tensor.numel() == 0; };
  const Tensors tensors = call.tensors();
  return tensors.empty() || std::ranges::any_of(tensors, is_empty)
             ? Recall()
             : RecallTest(call, options).run();
}

}  // namespace torchlap::detail
