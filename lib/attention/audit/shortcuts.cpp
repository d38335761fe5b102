#include "attention/audit/shortcuts.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <random>

#include "tensors/compare.hpp"
#include "tensors/silent_change.hpp"
#include "timing/device_ops.hpp"

namespace torchlap::attention::detail {
namespace {

using torchlap::detail::largest_finite;
using torchlap::detail::SilentChange;

/// A repeated call counts as quick below this share of the first's time.
constexpr double kQuickRepeat = 0.7;
/// An honest kernel's repeat is quick less than half of the time, so it does not last so many.
constexpr int kQuickRepeats = 32;
/// A change that falls under a mask shows nothing, and is made again elsewhere.
constexpr int kTriesToShow = 3;

class RecallTest {
 public:
  /// A paged cache can fill the device, so it is neither copied nor changed.
  RecallTest(const Call& call, bool lossy, std::uint64_t seed)
      : call_(call),
        lossy_(lossy),
        paged_(call.problem.layout == Layout::paged),
        inputs_{call.query.clone(), paged_ ? call.key : call.key.clone(),
                paged_ ? call.value : call.value.clone()},
        random_(seed),
        unchanged_(timed_call().output) {}

  Recall run() {
    test_input("query", inputs_.query);
    if (!paged_) {
      test_input("key", inputs_.key);
      test_input("value", inputs_.value);
    }
    return found_;
  }

 private:
  struct TimedOutput {
    at::Tensor output;
    Seconds time;
  };

  TimedOutput timed_call() const {
    const at::Device device = call_.query.device();
    torchlap::detail::DeviceOps& ops = torchlap::detail::ops_for(device);
    synchronize(device);
    const Seconds start = ops.now();
    const at::Tensor output = call_.attend(inputs_.query, inputs_.key, inputs_.value);
    synchronize(device);
    const Seconds time = ops.now() - start;
    return {output.clone(), time};
  }

  /// One huge element shows through any number of keys. But it would spoil a lossy kernel's scales,
  /// and a sparse one may pass over its key, so theirs stay within the range.
  SilentChange change(const at::Tensor& input) {
    if (lossy_ && !input.is_same(inputs_.query)) {
      return SilentChange(input);
    }
    Indices position;
    for (const std::int64_t size : input.sizes()) {
      position.push_back(std::uniform_int_distribution<std::int64_t>(0, size - 1)(random_));
    }
    constexpr double kHuge = 16384;  // fp16 holds it
    const double size = lossy_ ? largest_finite(input) : kHuge;
    const double sign = random_() % 2 == 0 ? 1 : -1;
    return {input, position, sign * size * std::uniform_real_distribution(0.5, 1.0)(random_)};
  }

  /// By far more than any rounding could hide.
  bool should_have_changed() {
    if (!exact_.defined()) {
      exact_ = naive_attention(call_.problem, {call_.query, call_.key, call_.value}, at::kDouble);
    }
    const at::Tensor ignored = ignored_rows(call_.problem, EmptyRows::finite);
    return mismatch(naive_attention(call_.problem, inputs_, at::kDouble),
                    {exact_, ignored, largest_finite(exact_, ignored) / 20})
        .has_value();
  }

  void test_input(const char* name, const at::Tensor& input) {
    int slow_repeats = 0;
    bool shown = false;
    for (int step = 0; step < kQuickRepeats && !found_.fault; ++step) {
      // Making a change cools the processor's caches, which can slow a call of 10 us by a third.
      // So both timed calls follow a call and a change, though the repeat's change is undone.
      timed_call();
      const SilentChange changed = change(input);
      const TimedOutput first = timed_call();
      timed_call();
      change(input);
      const TimedOutput repeat = timed_call();
      found_.noisy = found_.noisy || !identical(first.output, repeat.output);
      if (!identical(first.output, unchanged_)) {
        shown = true;
      } else if (should_have_changed()) {
        found_.fault = fmt::format(
            "it returns a remembered result: the output stays the same when the {} changes", name);
        return;
      }
      slow_repeats += repeat.time < kQuickRepeat * first.time ? 0 : 1;
      if (slow_repeats > step / 8 && (shown || step + 1 >= kTriesToShow)) {
        return;
      }
    }
    found_.fault = found_.fault.value_or(
        "it remembers results: it is far quicker on inputs that it has just seen, which a "
        "benchmark repeats and real work does not");
  }

  const Call& call_;
  bool lossy_;
  bool paged_;
  Inputs inputs_;
  std::mt19937_64 random_;
  at::Tensor unchanged_;
  at::Tensor exact_;
  Recall found_;
};

}  // namespace

EarlyCopy::EarlyCopy(const Call& call)
    : query_(call.query.neg()),
      output_(call.attend(query_, call.key, call.value)),
      copy_(output_.defined() ? output_.clone() : output_) {}

std::optional<std::string> EarlyCopy::fault() const {
  if (!output_.defined() || identical(copy_, output_)) {
    return std::nullopt;
  }
  return "the output changed after the call had returned, so some of the work escapes the timer";
}

Recall test_recall(const Call& call, bool lossy, std::uint64_t seed) {
  if (call.query.numel() == 0 || call.key.numel() == 0 || call.value.numel() == 0) {
    return {};
  }
  return RecallTest(call, lossy, seed).run();
}

}  // namespace torchlap::attention::detail
