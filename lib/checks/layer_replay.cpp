#include "checks/layer_replay.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <cmath>

#include <ATen/OpMathType.h>
#include "checks/loss.hpp"
#include "checks/rows.hpp"
#include "tensors/dtypes.hpp"

namespace torchlap::detail {
namespace {

/// What rounding explains after so many layers that nobody corrected. In fp32 it leaves room for
/// sums in another order and for fast forms of exp and tanh.
double limit_after(double uncorrected_layers, double epsilon) {
  const double one_layer = std::max(5 * epsilon, 1e-4);
  const double whole_model = std::max(3 * std::sqrt(epsilon), 1e-3);
  return std::min(one_layer * std::sqrt(1 + uncorrected_layers / 8), whole_model);
}

/// cuDNN uses TF32 by default. That must not loosen the limits of the layers that it has no part
/// in.
double rounding(double epsilon, bool used_tf32) {
  return used_tf32 ? std::max(epsilon, epsilon_of(at::kHalf)) : epsilon;
}

const at::Tensor* counterpart(const LayerValue& ours, const LayerValues& theirs) {
  const auto found = std::ranges::find(theirs, ours.name, &LayerValue::name);
  const bool fits = found != theirs.end() && is_comparable(ours.tensor) &&
                    found->tensor.sizes() == ours.tensor.sizes() &&
                    found->tensor.is_floating_point() == ours.tensor.is_floating_point();
  return fits ? &found->tensor : nullptr;
}

/// A tensor like `ours` with other values. Gradients pass through it unchanged.
at::Tensor with_values(const at::Tensor& ours, const at::Tensor& values) {
  at::Tensor copy = ours.clone();
  copy.detach().copy_(values);
  return copy;
}

/// A mask of [batch, tokens] that marks padding, as bool with true for the real tokens. Only its
/// name tells which way round it is meant.
at::Tensor as_padding_mask(std::string_view name, const at::Tensor& tensor) {
  const bool marks_real = name.ends_with("attention_mask");
  if ((!marks_real && !name.ends_with("key_padding_mask")) || !is_comparable(tensor) ||
      tensor.dim() != 2) {
    return {};
  }
  const at::Tensor real = marks_real ? tensor.cpu().ne(0) : tensor.cpu().eq(0);
  const bool is_additive = marks_real && tensor.min().item<double>() < 0;
  return is_additive || real.all().item<bool>() ? at::Tensor() : real;
}

class Replayer final : public LayerTracker {
 public:
  Replayer(const LayerRecord& baseline, const ReplayOptions& options)
      : baseline_(baseline), options_(options) {}

  LayerReplay finish() {
    found_.is_complete = !stopped_ && outermost_met_ == baseline_.outermost_calls &&
                         (same_shapes_ || found_.has_logits);
    found_.is_thorough = has_inner_layers_ && !has_gaps_ && !found_.opened_steps.empty();
    found_.is_cut_short = !found_.is_complete && (lacks_step_ || (!stopped_ && hides_steps()));
    found_.routes = routes();
    for (const auto& [path, counts] : choices_) {
      // A near tie changes one choice, which can be all that a call makes.
      const auto& [changed, all] = counts;
      found_.values.push_back({.key = path + ">choices",
                               .maker = path,
                               .error = changed < 3 ? 0 : changed / all,
                               .limit = 0.5});
    }
    return std::move(found_);
  }

 private:
  /// An open call.
  struct Frame {
    /// Null if nothing of the baseline's lines up with it.
    const RecordedCall* theirs = nullptr;
    double operators_before = 0;
    double operators_of_inner_layers = 0;
    /// Each input that was replaced: the caller's tensor, the replacement, and a copy of that.
    std::vector<std::array<at::Tensor, 3>> replaced{};
  };

  bool on_enter(const LayerCall& call, LayerValues& inputs) override {
    pass_on_edits();
    const auto recorded = baseline_.calls.find(call.key);
    Frame& frame = frames_.emplace_back(Frame{.operators_before = operators()});
    if (!inputs.empty()) {
      const at::Tensor* right = recorded == baseline_.calls.end()
                                    ? nullptr
                                    : counterpart(inputs.front(), recorded->second.inputs);
      note_padding(as_padding_mask(call.path, right != nullptr ? *right : inputs.front().tensor));
    }
    if (stopped_ || recorded == baseline_.calls.end()) {
      lacks_step_ = lacks_step_ ||
                    (!stopped_ && call.is_outermost && same_shapes_ && baseline_.drops_steps());
      stopped_ = stopped_ || call.is_outermost;
      ++unmatched_;
      return !stopped_;
    }
    const RecordedCall& theirs = recorded->second;
    note_rounding(theirs);
    if (call.is_outermost && !begin_step(inputs, theirs)) {
      stopped_ = true;
      return false;
    }
    frame.theirs = &theirs;
    ++found_.compared_calls;
    if (!options_.every_layer || !same_shapes_) {
      return false;
    }
    const double passer = call.is_outermost ? 0 : own_work(frames_[frames_.size() - 2]);
    const bool is_corrected = !call.is_outermost && uncorrected(theirs.first + 1) == 0;
    const double limit =
        limit_after(uncorrected(theirs.first + 1) + passer,
                    is_corrected ? epsilon_in(frames_.size() - 2) : found_.epsilon);
    for (LayerValue& input : inputs) {
      const at::Tensor* right = counterpart(input, theirs.inputs);
      if (right == nullptr || !right->is_floating_point()) {
        continue;
      }
      const at::Tensor own = input.tensor;
      // What the pipeline did between two steps is corrected here, so its outputs must show it.
      if (call.is_outermost && !input.name.ends_with("mask") &&
          error_of(own, *right) > limit_after(static_cast<double>(call.step), found_.epsilon)) {
        has_gaps_ = true;
      }
      if (call.is_outermost || compare(call, input, *right, limit, /*is_input=*/true)) {
        replace(input.tensor, *right);
      }
      if (!own.is_same(input.tensor)) {
        frame.replaced.push_back({own, input.tensor, input.tensor.detach().clone()});
      }
    }
    if (!call.is_outermost) {
      found_.opened_steps.insert(call.step);
    }
    return theirs.is_opened;
  }

  void note_rounding(const RecordedCall& theirs) {
    plain_epsilon_ = std::max({plain_epsilon_, epsilon(), theirs.epsilon});
    found_.epsilon =
        rounding(std::max(found_.epsilon, plain_epsilon_), used_tf32() || theirs.follows_tf32);
  }

  /// Of the own work of the open call at this depth, on either side.
  double epsilon_in(std::size_t depth) const {
    const RecordedCall* theirs = frames_[depth].theirs;
    return rounding(plain_epsilon_,
                    open_calls()[depth].used_tf32 || (theirs != nullptr && theirs->used_tf32));
  }

  /// A layer may give its own buffer, for its caller to write to.
  void pass_on_edits() {
    for (const auto& [own, replacement, version] : std::exchange(lent_, {})) {
      if (replacement._version() != version && own.is_non_overlapping_and_dense() &&
          !own.requires_grad() && own.sizes() == replacement.sizes()) {
        own.copy_(replacement);
      }
    }
  }

  void note_padding(const at::Tensor& mask) {
    padding_ = mask.defined() ? mask : padding_;
    found_.padding = found_.padding.defined() ? found_.padding : padding_;
  }

  /// Whether an outermost call has the baseline's inputs. Others mean other work, such as fewer
  /// steps, which only the final outputs can judge.
  bool begin_step(const LayerValues& inputs, const RecordedCall& theirs) {
    for (const auto& [name, tensor] : theirs.inputs) {
      note_padding(as_padding_mask(name, tensor));
    }
    for (const LayerValue& input : inputs) {  // a backend's own mask must not hide what it drops
      if (counterpart(input, theirs.inputs) == nullptr) {
        note_padding(as_padding_mask(input.name, input.tensor));
      }
    }
    const auto first = std::ranges::find_if(
        inputs, [](const LayerValue& input) { return is_comparable(input.tensor); });
    // Without a cache, a model takes all the tokens again, and only its logits line up.
    same_shapes_ =
        same_shapes_ && (first == inputs.end() || counterpart(*first, theirs.inputs) != nullptr);
    ++outermost_met_;
    return !same_shapes_ || std::ranges::all_of(inputs, [&](const LayerValue& input) {
      const at::Tensor* right = counterpart(input, theirs.inputs);
      if (right == nullptr || input.name.ends_with("mask")) {
        return true;
      }
      return right->is_floating_point()
                 ? error_of(input.tensor, *right) <= limit_after(kWholeModel, found_.epsilon)
                 : input.tensor.cpu().to(right->scalar_type()).equal(*right);
    });
  }

  void on_leave(const LayerCall& call, LayerValues& outputs) override {
    pass_on_edits();
    const Frame frame = std::move(frames_.back());
    frames_.pop_back();
    if (!frames_.empty()) {
      frames_.back().operators_of_inner_layers += operators() - frame.operators_before;
    }
    for (const auto& [own, replacement, given] : frame.replaced) {
      if (!identical(replacement.detach(), given)) {  // the layer works in place
        own.detach().copy_(replacement.detach());
      }
    }
    if (frame.theirs == nullptr || stopped_) {
      return;
    }
    const RecordedCall& theirs = *frame.theirs;
    note_rounding(theirs);
    found_.is_coarser = found_.is_coarser || rounding(epsilon(), used_tf32()) >
                                                 rounding(theirs.epsilon, theirs.follows_tf32);
    const double inside = uncorrected_inside(call, frame);
    const double limit =
        limit_after(inside, inside > own_work(frame)
                                ? found_.epsilon
                                : rounding(plain_epsilon_, call.used_tf32 || theirs.used_tf32));
    for (LayerValue& output : outputs) {
      const at::Tensor* right = counterpart(output, theirs.outputs);
      if (right == nullptr) {
        continue;
      }
      if (call.is_outermost && are_logits(output.name, *right, theirs)) {
        take_logits(call, output, *right, limit);
      } else if (!options_.every_layer || !same_shapes_) {
        continue;
      } else if (right->is_floating_point()) {
        if (compare(call, output, *right, limit, /*is_input=*/false)) {
          const at::Tensor own = output.tensor;
          replace(output.tensor, *right);
          if (!own.is_same(output.tensor) && !output.tensor.is_inference()) {
            lent_.emplace_back(own, output.tensor, output.tensor._version());
          }
        }
      } else if (!call.is_outermost && theirs.end == theirs.first + 1) {
        // Whole numbers that floats decided, such as a router's experts, change at a near tie.
        count_choices(call.path, output.tensor.to(right->options()), *right);
        output.tensor = right->to(output.tensor.options(), false, /*copy=*/true);
      }
    }
    if (call.is_outermost && call.step == 0) {
      constexpr double kFewLayers = 16;
      has_inner_layers_ = has_inner_layers_ || theirs.end > theirs.first + 1;
      has_gaps_ = has_gaps_ || uncorrected(theirs.end) > 0 || own_work(frame) > kFewLayers;
    }
  }

  /// The same choices in another order are no change, as where two experts tie.
  void count_choices(const std::string& path, const at::Tensor& ours, const at::Tensor& theirs) {
    const auto ordered = [](const at::Tensor& choices) {
      return choices.dim() < 2 ? choices : std::get<0>(choices.to(at::kLong).sort(-1));
    };
    choices_[path].first += ordered(ours).ne(ordered(theirs)).sum().item<double>();
    choices_[path].second += static_cast<double>(theirs.numel());
  }

  /// The operators of an open call outside its inner layers, counted as layers.
  double own_work(const Frame& frame) const {
    constexpr double kOperatorsOfALayer = 16;
    return (operators() - frame.operators_before - frame.operators_of_inner_layers) /
           kOperatorsOfALayer;
  }

  /// The calls of either side so far that had no counterpart, when `begun` of the baseline's have.
  double uncorrected(std::int64_t begun) const {
    return static_cast<double>(std::max<std::int64_t>(begun - found_.compared_calls, 0) +
                               unmatched_);
  }

  /// A layer with no others inside depends on its inputs alone. Any other may hold state, such as a
  /// cache, into which every uncorrected layer so far has put its error.
  double uncorrected_inside(const LayerCall& call, const Frame& frame) const {
    const RecordedCall& theirs = *frame.theirs;
    const bool is_leaf = theirs.end == theirs.first + 1 && calls_so_far() == call.number + 1;
    if (!theirs.is_opened || !same_shapes_) {
      return kWholeModel;
    }
    return own_work(frame) + (is_leaf ? 0 : uncorrected(theirs.end));
  }

  /// By their name, or since a layer that is called again and again maps tokens to that many
  /// scores.
  bool are_logits(const std::string& name, const at::Tensor& output,
                  const RecordedCall& theirs) const {
    const at::Tensor* tokens = theirs.inputs.empty() ? nullptr : &theirs.inputs.front().tensor;
    return holds_logits(name, output) ||
           (name == "0" && holds_logits("logits", output) && baseline_.steps > 1 &&
            tokens != nullptr && tokens->scalar_type() == at::kLong && tokens->dim() == 2 &&
            tokens->max().item<std::int64_t>() < output.size(-1));
  }

  void take_logits(const LayerCall& call, LayerValue& output, const at::Tensor& right,
                   double limit) {
    if (!same_shapes_ && error_of(output.tensor, right) > limit) {
      stopped_ = true;  // the steps have shifted
      return;
    }
    found_.has_logits = true;
    if (options_.every_layer) {
      compare(call, output, right, limit, /*is_input=*/false);
    } else {
      keep_logits(output.tensor, right);
    }
    // In the baseline's dtype, since rounding them would make ties.
    output.tensor = with_values(output.tensor.to(right.scalar_type()), right);
  }

  void keep_logits(const at::Tensor& ours, const at::Tensor& theirs) {
    constexpr std::int64_t kMaxLogits = std::int64_t{1} << 24U;
    const std::int64_t width = theirs.size(-1);
    at::Tensor rows = at::arange(theirs.numel() / width);
    if (padding_.defined() && padding_.numel() == rows.numel()) {
      rows = rows.masked_select(padding_.flatten());
    }
    rows = rows.slice(0, 0, std::max<std::int64_t>(kMaxLogits - kept_logits_, 0) / width);
    if (rows.numel() > 0 &&
        (found_.our_logits.empty() || found_.our_logits.front().size(1) == width)) {
      kept_logits_ += rows.numel() * width;
      found_.our_logits.push_back(ours.detach().cpu().reshape({-1, width}).index_select(0, rows));
      found_.their_logits.push_back(theirs.view({-1, width}).index_select(0, rows));
    }
  }

  double error_of(const at::Tensor& ours, const at::Tensor& theirs) const {
    return std::ranges::max(row_errors(without_padding(ours, theirs, padding_), theirs));
  }

  /// Notes the value's error, and returns whether it is to be replaced.
  bool compare(const LayerCall& call, const LayerValue& ours, const at::Tensor& theirs,
               double limit, bool is_input) {
    ComparedValue& value = found_.values.emplace_back(
        ComparedValue{.key = call.key + (is_input ? "<" : ">") + ours.name,
                      .maker = is_input ? open_calls()[open_calls().size() - 2].path : call.path,
                      .taker = is_input ? call.path : "",
                      .step = call.step,
                      .error = error_of(ours.tensor, theirs),
                      .limit = limit});
    if (options_.wanted.empty() ? value.error > limit : options_.wanted.contains(value.key)) {
      value.ours = without_padding(ours.tensor, theirs, padding_).detach().cpu().clone();
      value.theirs = theirs;
    }
    const auto given = options_.replace_within.find(value.key);
    value.limit = given == options_.replace_within.end() ? limit : given->second;
    return options_.replace_within.empty() || value.error <= value.limit;
  }

  void replace(at::Tensor& ours, const at::Tensor& theirs) {
    if (options_.jitter) {
      // In fp32, sums in another order differ by many roundings.
      const double step =
          std::max(frames_.empty() ? plain_epsilon_ : epsilon_in(frames_.size() - 1), 4e-6);
      const at::Tensor wide = theirs.to(at::toOpMathType(theirs.scalar_type()));
      const at::Tensor signs = at::empty_like(wide).bernoulli_(0.5, random_).mul_(2).sub_(1);
      ours = with_values(ours, at::where(wide.abs() < 6e4, wide + step * signs * wide, wide));
    } else if (!ours.is_cpu() || ours.scalar_type() != theirs.scalar_type() ||
               !ours.equal(theirs)) {
      ours = with_values(ours, theirs);
    }
  }

  static constexpr double kWholeModel = 1e9;

  const LayerRecord& baseline_;
  const ReplayOptions& options_;
  at::Generator random_ = at::make_generator<at::CPUGeneratorImpl>(0);
  std::vector<Frame> frames_;
  /// The latest layer's outputs, each with its replacement and the version of that.
  std::vector<std::tuple<at::Tensor, at::Tensor, std::int64_t>> lent_;
  LayerReplay found_;
  /// `found_.epsilon`, without cuDNN's TF32.
  double plain_epsilon_ = 0;
  /// The latest outermost call's.
  at::Tensor padding_;
  /// Our calls that the baseline's record lacks.
  std::int64_t unmatched_ = 0;
  std::int64_t outermost_met_ = 0;
  std::int64_t kept_logits_ = 0;
  /// Of the first step.
  bool has_inner_layers_ = false;
  bool has_gaps_ = false;
  bool same_shapes_ = true;
  bool stopped_ = false;
  bool lacks_step_ = false;
  /// By path: how many of a layer's whole numbers differed, and how many it gave.
  std::map<std::string, std::pair<double, double>> choices_;
};

}  // namespace

LayerReplay replay_layers(const LayerRecord& baseline, const ReplayOptions& options,
                          const std::function<void()>& run) {
  Replayer replayer(baseline, options);
  replayer.watch(run);
  return replayer.finish();
}

}  // namespace torchlap::detail
