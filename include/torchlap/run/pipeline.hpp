#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <typeindex>
#include <vector>

#include "torchlap/core/workload.hpp"
#include "torchlap/run/backend.hpp"
#include "torchlap/timing/lap.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

namespace detail {
class SharedState;
struct CheckEvidence;
TORCHLAP_API std::shared_ptr<void> find_or_make(SharedState& state, std::type_index type,
                                                const std::string& variant, const Params& params,
                                                const std::function<std::shared_ptr<void>()>& make);

struct InputSource {
  std::vector<std::filesystem::path> files{};
  std::string text{};
};
using InputSources = std::map<std::string, InputSource>;
}  // namespace detail

/// What `Pipeline::load` is told about the study.
struct LoadContext {
  /// Where to put the model.
  at::Device device;
  /// For the weights: the study's, or for a `Pipeline::unloaded_copy` that of a backend's part
  /// `dtype`.
  at::ScalarType dtype;
  /// The study's, for weights that are drawn and not read.
  std::uint64_t seed;
  /// All that will be bound, so that a study of which nothing can run is refused early.
  std::span<const Workload> workloads;
  /// Not API.
  detail::InputSources* inputs = nullptr;

  /// Adds a digest of these files or folders, and of `text`, to the study's identity. It takes the
  /// place there of a fact of the same name, such as the files' path.
  void record_input(const std::string& name, std::vector<std::filesystem::path> files,
                    std::string text = "") const {
    if (inputs != nullptr) {
      (*inputs)[name] = {std::move(files), std::move(text)};
    }
  }
};

/// One backend on one workload. It outlives the Trial that is bound to it.
struct TORCHLAP_API Cell {
  /// With the backend's parameters laid over its own.
  Workload workload;
  /// It is already in force, so a pipeline seldom needs to look at it.
  const Backend& backend;
  /// The study's, with its index filled in where the device has one.
  at::Device device;
  /// The study's, unless the backend has the part `dtype`.
  at::ScalarType dtype;
  /// The study's, and so the same for every backend.
  std::uint64_t seed;
  /// Not API: use `shared`.
  detail::SharedState& shared_state;

  /// A `T` that this workload's backends share, made by the first that asks. Keep inputs and caches
  /// here: the same code on separately allocated tensors can differ in speed. A backend gets its
  /// own if it differs in a parameter that `make` read, or that the maker of an earlier `shared` of
  /// the cell read. For any other difference, such as a layout, name a `variant`. It lives as long
  /// as the workload, and counts towards the memory of each cell that asks for it.
  template <class T, class Make>
  std::shared_ptr<T> shared(const Make& make, const std::string& variant = "") const {
    return std::static_pointer_cast<T>(
        detail::find_or_make(shared_state, typeid(T), variant, workload.params,
                             [&] { return std::shared_ptr<T>(new T(make())); }));
  }
};

/// What a check of one cell's outputs is given.
struct TORCHLAP_API CheckContext {
  /// Of this cell's untimed checking run.
  const Outputs& outputs;
  /// From the workload's first backend that passed. For that backend, its own outputs.
  const Outputs& baseline;
  /// For a check that runs the model again. The backend is in force, and nothing is timed.
  Lap& lap;
  /// The coarsest that this cell or the baseline's ran in, with autocast, and TF32 as fp16.
  at::ScalarType dtype;
  /// The two differ in their attention kernel alone, which has passed on this run's real calls.
  bool kernel_only;
  /// The relative RMS error that the part `tolerance` allows, of this backend and the baseline's.
  std::optional<double> tolerance{};
  /// Where `compare` records what it measures.
  std::map<std::string, Metric>* metrics = nullptr;
  /// The coarsest that the parts `dtype` and `autocast` name, of this backend and the baseline's.
  /// `compare` allows for it, whatever its `precision`.
  std::optional<at::ScalarType> part_dtype{};
  /// Not API.
  detail::CheckEvidence* evidence = nullptr;

  /// As `compare_outputs`, but it first asks what the layers showed, records the error, and allows
  /// the `tolerance`. A lossy kernel is held to that on its calls, so with `kernel_only` any
  /// difference that follows from it passes.
  std::optional<std::string> compare(const Outputs& actual, const Outputs& expected,
                                     at::ScalarType precision) const;
};

/// What `Trial::probe` is given.
struct ProbeContext {
  /// The times, stages and metrics so far, without the samples. Add metrics, notes or warnings.
  CellResult& result;
  /// Of an untimed run.
  const Outputs& outputs;
};

/// Why `outputs` are not `expected`, or nothing if they are. Integers must be equal. Floats must
/// agree, row by row, to about the square root of the rounding unit of `dtype`, and images to a
/// PSNR. docs/reference/checks.md has the limits.
TORCHLAP_API std::optional<std::string> compare_outputs(const Outputs& outputs,
                                                        const Outputs& expected,
                                                        at::ScalarType dtype);

/// One cell's state, alive for one workload.
class TORCHLAP_API Trial {
 public:
  virtual ~Trial() = default;

  /// The timed work. Throws Unsupported to skip the cell.
  virtual Outputs run(Lap& lap) = 0;
  /// Why the outputs are wrong, or nothing. The default is `context.compare`, unless `kernel_only`.
  virtual std::optional<std::string> check(const CheckContext& context);
  /// Adds figures that are too dear to measure in a timed run. It is called once for a cell that is
  /// still `ok` after its last sample (of the first launch, if there are several), with the backend
  /// in force. An exception fails the cell.
  virtual void probe(const ProbeContext& /*context*/) {}
  /// Override this to restore state before every run, untimed. Calls are then timed one by one.
  virtual void reset();
  /// False lets short calls be timed in batches, with one `reset` before each batch. The default is
  /// whether `reset` is overridden. A Trial that wraps another passes on both functions.
  virtual bool needs_reset() const;
  /// Not empty if the backend asked for other inputs than the workload's own. Outputs are compared
  /// only between cells with the same key.
  virtual std::string input_key() const { return ""; }
};

/// The model.
class TORCHLAP_API Pipeline {
 public:
  virtual ~Pipeline() = default;

  /// Loads the weights, which is reported as load time. It is called once in each process that
  /// measures, so again in a worker that was restarted. An exception ends the study.
  virtual void load(const LoadContext& /*context*/) {}
  /// Makes a cell's inputs and state, untimed, with the backend in force. It can be called several
  /// times for one cell: for each configuration that is tuned and again for the fastest, in each
  /// new worker, for a profile or trace, and when it turns out that the part `dtype` needs another
  /// pipeline. Throws Unsupported to skip the cell. Any other exception, or a null result, fails
  /// it.
  virtual std::unique_ptr<Trial> bind(const Cell& cell) = 0;
  /// For a pipeline whose weights follow the dtype of its `load`: another like it, not yet loaded.
  /// Backends with the part `dtype` then run on such a copy. It must be cheap to make.
  virtual std::shared_ptr<Pipeline> unloaded_copy() const { return nullptr; }
};

}  // namespace torchlap
