#include <ATen/ATen.h>
#include <fmt/format.h>

#include <limits>

#include "timing/device_ops.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/timing/timer.hpp"

namespace torchlap {
namespace {

/// Fits every integer type.
constexpr int kIntegerPoison = 0x5A;

bool can_poison(const at::Tensor& output) {
  return output.defined() && output.numel() > 0 && output.scalar_type() != at::kBool;
}

void poison(const at::Tensor& output) {
  const c10::InferenceMode writable;
  output.fill_(output.is_floating_point() ? at::Scalar(std::numeric_limits<double>::quiet_NaN())
                                          : at::Scalar(kIntegerPoison));
}

bool still_poisoned(const at::Tensor& output) {
  // A right answer may hold the integer here and there, but not a NaN.
  return (output.is_floating_point() ? output.isnan().any() : output.eq(kIntegerPoison).all())
      .item<bool>();
}

class GraphTimer : public Timer {
 public:
  explicit GraphTimer(const TimerContext& context)
      : device_(context.stream.device()),
        generators_(context.generators),
        events_(event_timer(context)) {}

  Timing measure(const Body& body, std::int64_t calls) override {
    const bool first = graph_ == nullptr;
    if (first) {
      graph_ = graph_capturer(device_, generators_)([&] { outputs_ = body(); });
      // Work that escaped the capture has just run, and its result would pass for the replay's.
      synchronize(device_);
      std::erase_if(outputs_, [](const auto& output) { return !can_poison(output.second); });
      for (const auto& [name, output] : outputs_) {
        poison(output);
      }
    }
    Timing timing = events_->measure(
        [&]() -> const Outputs& {
          for (at::Generator& generator : generators_) {
            generator.set_current_seed(generator.current_seed());  // each run draws the same
          }
          graph_->replay();
          return outputs_;
        },
        calls);
    for (const auto& [name, output] : outputs_) {
      if (first && still_poisoned(output)) {
        throw WrongResult(
            fmt::format("replaying the graph does not write the output '{}': some of the work "
                        "escaped capture, to another stream or to the host",
                        name));
      }
    }
    return timing;
  }

  std::string name() const override { return "graph"; }
  bool replays() const override { return true; }

 private:
  c10::Device device_;
  std::vector<at::Generator> generators_;
  std::unique_ptr<Timer> events_;
  Outputs outputs_;
  std::unique_ptr<Graph> graph_;
};

}  // namespace

std::unique_ptr<Timer> graph_timer(const TimerContext& context) {
  if (!supports_graphs(context.stream.device())) {
    throw Unsupported(fmt::format("the device {} has no graphs to time; use the host timer",
                                  context.stream.device().str()));
  }
  return std::make_unique<GraphTimer>(context);
}

}  // namespace torchlap
