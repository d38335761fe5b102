#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <ATen/record_function.h>
#include "calls/swap.hpp"
#include "torchlap/calls/layer.hpp"

namespace torchlap::detail {

/// Where one call of a layer lies in a run.
struct LayerCall {
  /// As in "model.layers.4.mlp".
  std::string path;
  /// The same for the call that matches it in another backend's run.
  std::string key;
  /// How often its outermost layer was called before: a step of decoding or of denoising.
  std::int64_t step = 0;
  /// How often its path was called before in that step.
  std::int64_t repeat = 0;
  /// How many layer calls began before it.
  std::int64_t number = 0;
  bool is_outermost = false;
  /// Whether cuDNN could use TF32 in its own work so far, outside the layers inside it.
  bool used_tf32 = false;
};

/// Follows the layers that this thread calls, and tells a derived class where each lies.
class LayerTracker : public LayerWatcher {
 public:
  /// Calls `run` with this as the thread's watcher.
  void watch(const std::function<void()>& run);

  void enter(std::string_view name, bool is_whole_path, LayerValues& inputs) final;
  void leave(LayerValues& outputs) final;

 protected:
  /// Returns whether the layers inside this one are wanted.
  virtual bool on_enter(const LayerCall& call, LayerValues& inputs) = 0;
  virtual void on_leave(const LayerCall& call, LayerValues& outputs) = 0;

  /// The calls that have begun and not ended, outermost first, with the one that is being told of.
  const std::vector<LayerCall>& open_calls() const { return open_; }
  std::int64_t calls_so_far() const { return calls_; }
  /// The coarsest rounding unit of the layers' floats so far, and of autocast and TF32 products
  /// where those were in force.
  double epsilon() const { return epsilon_; }
  /// Whether cuDNN could use TF32 anywhere so far.
  bool used_tf32() const { return used_tf32_; }
  /// The operators so far. A compiled region, which hides its own, counts as very many.
  double operators() const { return operators_; }
  /// Whether a layer has picked the best few of some values, as a router picks experts.
  bool routes() const { return routes_; }
  /// Whether compiled code outside every layer, or a recorded graph, may have hidden whole steps.
  bool hides_steps() const;

 private:
  friend std::string current_layer();
  void note_precision(const LayerValues& values);

  std::vector<LayerCall> open_;
  std::map<std::string, std::int64_t> steps_;
  std::map<std::string, std::int64_t> repeats_;
  std::int64_t calls_ = 0;
  double epsilon_ = 0;
  double operators_ = 0;
  bool used_tf32_ = false;
  bool routes_ = false;
  bool hides_steps_ = false;
  c10::Device device_ = c10::kCPU;
};

/// Calls `run` with this as the thread's watcher.
void watch_layers(LayerWatcher& watcher, const std::function<void()>& run);
/// Calls `run`, and follows all its layers for `current_layer`.
void follow_layers(const std::function<void()>& run);
/// The path of the innermost open layer that this thread's tracker has been told of, or "".
std::string current_layer();

/// While it lives, this thread's work is hidden from observers, watchers and swaps.
class OutsideTheModel {
 public:
  OutsideTheModel();
  OutsideTheModel(const OutsideTheModel&) = delete;
  OutsideTheModel& operator=(const OutsideTheModel&) = delete;
  ~OutsideTheModel();

 private:
  at::RecordFunctionGuard unobserved_{false};
  SwapsOff unswapped_;
  LayerWatcher* watcher_;
};

/// Whether a layer's tensor holds values that can be kept and compared.
bool is_comparable(const at::Tensor& tensor);

/// One layer call of the baseline, with its tensors on the CPU.
struct RecordedCall {
  LayerValues inputs;
  LayerValues outputs;
  /// `LayerCall::number`, and the number of calls that had begun by its end.
  std::int64_t first = 0;
  std::int64_t end = 0;
  /// `LayerTracker::epsilon` at its end.
  double epsilon = 0;
  /// Whether the layers inside it were watched.
  bool is_opened = false;
  /// `LayerCall::used_tf32` and `LayerTracker::used_tf32` at its end.
  bool used_tf32 = false;
  bool follows_tf32 = false;
};

/// What the baseline's layers took and gave.
struct LayerRecord {
  /// By `LayerCall::key`.
  std::map<std::string, RecordedCall> calls;
  /// Those that were not kept too.
  std::int64_t outermost_calls = 0;
  std::int64_t steps = 0;
  /// Whether some outermost call did not fit.
  bool drops_steps() const;
};

inline constexpr std::int64_t kMaxLayerBytes = std::int64_t{512} << 20U;

/// Calls `run`, and keeps at most `max_bytes` of its layers' tensors: the outermost layers first,
/// then the layers inside them in the first steps, and a seeded sample where a step does not fit.
LayerRecord record_layers(const std::function<void()>& run, std::uint64_t seed,
                          std::int64_t max_bytes = kMaxLayerBytes);

}  // namespace torchlap::detail
