#pragma once

#include <set>

#include "calls/layers.hpp"

namespace torchlap::detail {

/// One tensor of a backend's layer, beside the baseline's.
struct ComparedValue {
  /// The same in every run.
  std::string key;
  /// The layer that made it. An input is the work of the layer that passed it.
  std::string maker;
  /// For an input, the layer that took it. Else empty.
  std::string taker;
  std::int64_t step = 0;
  /// The worst row's relative error, and what rounding explains in a layer that amplifies nothing.
  double error = 0;
  double limit = 0;
  /// Only past that limit: the two tensors, on the CPU.
  at::Tensor ours{};
  at::Tensor theirs{};
};

struct ReplayOptions {
  /// False replaces only the outermost layers' logits, so that both sides draw the same tokens.
  bool every_layer = true;
  /// Moves each replacement by about one rounding, to see how far that moves the next layer.
  bool jitter = false;
  /// Limits by key. If there are any, a value that is past its limit is left as the backend made
  /// it.
  std::map<std::string, double> replace_within{};
  /// The keys of values whose tensors are wanted whatever their error.
  std::set<std::string> wanted{};
};

/// What a run showed whose layers were given the baseline's values.
struct LayerReplay {
  /// In the order of the run.
  std::vector<ComparedValue> values;
  std::int64_t compared_calls = 0;
  /// The steps in which layers inside the outermost were compared.
  std::set<std::int64_t> opened_steps;
  /// Whether the first step had layers inside its outermost ones, and all of them were compared.
  bool is_thorough = false;
  /// Whether every outermost call of the baseline was met, with the baseline's inputs.
  bool is_complete = false;
  /// Whether it is not complete only because later steps were not kept, or ran as compiled code.
  bool is_cut_short = false;
  bool routes = false;
  bool is_coarser = false;
  bool has_logits = false;
  /// Unless `every_layer`: the outermost layers' logits of real tokens, as [rows, vocabulary] on
  /// the CPU.
  std::vector<at::Tensor> our_logits;
  std::vector<at::Tensor> their_logits;
  /// The first mask of an outermost layer that has padding, as `without_padding` takes it.
  at::Tensor padding;
  /// The coarsest rounding unit of either side.
  double epsilon = 0;
};

/// Calls `run`. Each tensor that one of its layers takes or gives is compared with the baseline's,
/// and is then replaced by that. So each layer works on right inputs, and shows only its own error.
/// It stops where the outermost calls no longer line up with the baseline's.
LayerReplay replay_layers(const LayerRecord& baseline, const ReplayOptions& options,
                          const std::function<void()>& run);

}  // namespace torchlap::detail
