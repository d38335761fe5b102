#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "torchlap/report/reporters.hpp"
#include "torchlap/run/detail/callable.hpp"
#include "torchlap/run/pipeline.hpp"
#include "torchlap/timing/timer.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// The state of the device's last-level cache when a timed call starts.
enum class Cache : std::uint8_t {
  warm,  ///< As the call before left it.
  cold   ///< Flushed, untimed, before each call.
};

/// Where a study runs, and how it measures.
struct StudyOptions {
  /// Where the work runs. With `stream`, it must be that stream's device.
  at::Device device = at::kCPU;
  /// What the pipeline is asked to compute in. By default fp32 on the CPU and bf16 elsewhere.
  std::optional<at::ScalarType> dtype{};
  /// Sampling time for each workload. See also `default_budget`.
  std::optional<Seconds> budget{};
  /// For `Lap::generator`, the pipeline's weights and inputs, and the order of the backends in
  /// rounds.
  std::uint64_t seed = 0;
  /// libtorch's CPU threads while the study runs.
  std::optional<int> threads{};
  /// Where the work is queued and timed. By default the device's current stream.
  std::optional<c10::Stream> stream{};
  /// By default `host_timer` on the CPU and `event_timer` elsewhere.
  TimerFactory timer{};
  /// Whether the device's cache is flushed before each timed call. By default it is left warm.
  std::optional<Cache> cache{};
  /// False times every backend without checking what it computes.
  bool check = true;
  /// Take exactly this many rounds, whatever the budget.
  std::optional<std::int64_t> rounds{};
  /// Warm each cell up for at least this long.
  Seconds min_warm_up{0};
  /// Idle time between workloads.
  Seconds delay{0};
  /// Backends for which a skip is a failure.
  std::vector<std::string> require{};
  /// Write the pipeline's attention calls to this case file. A file that holds anything but
  /// attention cases is refused.
  std::filesystem::path capture_cases{};
  /// Write a trace of one extra run of each cell into this folder.
  std::filesystem::path trace_folder{};
  /// Ends the study between samples, with the unfinished cells `pending`. Under `torchlap::main` it
  /// is read in the process that made the study.
  std::stop_token stop{};
  /// False prints no progress and no tables.
  bool console = true;
  /// Without `budget`, sampling takes this long, or as long as a verdict's rounds take.
  Seconds default_budget{10};
  /// Where `calls` cannot apply to a backend, it is paired by runs, with a warning that says why.
  Pairing pairing = Pairing::automatic;
  /// Reports give each workload a row and not a table, as they do anyway past eight workloads.
  bool sweep = false;
  /// Where calls are saved with their tensors.
  std::filesystem::path call_folder{};
  /// Above 0, saves this attention call of each workload's baseline, and this call of each swap,
  /// counted from 1 in a run.
  std::int64_t save_call = 0;
  /// Saves the first call that each cell fails on.
  bool save_failing_calls = false;
  /// On a GPU, times calls under 2 ms without the gaps between their launches. By default only a
  /// kernel study does, since a pipeline's users have those gaps too.
  std::optional<bool> remove_launch_gaps{};
  /// On a GPU, counts launches under the profiler, which slows this process from then on. A worker
  /// process always does, and so does a study with traces.
  bool count_launches = false;
  /// With a bar, a backend that differs from the baseline is timed, and is `ok` or `too_lossy`. It
  /// is limits such as "kl=0.02,top1=95,psnr=35,ssim=0.9,error=0.05", or "measure", under which no
  /// lossy backend is chosen.
  std::string quality{};
  /// Takes extra runs of every cell, to say in which layers and operators the backends differ.
  bool explain = false;
};

/// Says why `context.outputs` are wrong, or nothing.
using Check = std::function<std::optional<std::string>(const CheckContext&)>;

/// Makes a study's pipeline again, with its weights in another dtype. It may return null.
using PipelineForDtype = std::function<std::shared_ptr<Pipeline>(at::ScalarType)>;

class Study;
/// Makes a whole study again, with its model in another dtype.
using StudyForDtype = std::function<Study(at::ScalarType)>;

namespace detail {
struct StudyAxis {
  std::string name{};
  std::vector<Params::Value> values{};
};

struct StudyParts {
  std::string name;
  StudyOptions options;
  std::shared_ptr<Pipeline> pipeline{};
  std::vector<Backend> defined{};
  std::vector<std::string> backends{};
  std::vector<Workload> workloads{};
  Check check{};
  Reporters reporters{};
  std::vector<Column> columns{};
  Params facts{};
  InputSources inputs{};
  std::vector<std::string> warnings{};
  std::vector<StudyAxis> axes{};
  PipelineForDtype pipeline_for_dtype{};
  StudyForDtype study_for_dtype{};
};
}  // namespace detail

/// A pipeline, the backends to compare and the workloads to compare them on.
class TORCHLAP_API Study {
 public:
  /// `name` heads the reports. The options are not validated until the study runs.
  explicit Study(std::string name, StudyOptions options = {});

  /// Sets the model to measure, in place of any earlier one. A study cannot run without one.
  Study& pipeline(std::shared_ptr<Pipeline> pipeline);
  /// Makes the pipeline from a function, `run(workload)` or `run(workload, lap)`. What it returns
  /// is checked against the baseline: Outputs, a tensor, IValue, number or string, or a range or
  /// tuple of these. It may also return nothing.
  template <detail::PipelineFunction Function>
  Study& pipeline(Function run) {
    return pipeline(detail::pipeline_from(detail::run_function(std::move(run))));
  }

  /// For backends with the part `dtype`, where the pipeline does not follow `Cell::dtype`. Such a
  /// cell takes its pipeline, overrides and kernel from the study that `make` returns, so
  /// all act on one model. `torchlap::main` sets it to call the study's factory again.
  Study& study_for_dtype(StudyForDtype make);
  /// As `study_for_dtype`, but it makes only the pipeline again. A cell is `unused` if its backend
  /// has an override that is not seen to act on that copy.
  Study& pipeline_for_dtype(PipelineForDtype make);

  /// Chooses the backends by name, as `parse_backend` reads them, in place of any chosen before.
  /// The first is the baseline. With none, the study has the one backend "default".
  Study& backends(std::vector<std::string> names);
  /// Defines a backend and adds it to the chosen ones. Throws as `define` does.
  Study& backend(Backend backend);
  /// Makes a backend known by its name, without choosing it. Throws InputError if it has no name,
  /// or that of one already defined.
  Study& define(Backend backend);

  /// Adds a workload, which every backend runs. With none, the study has one named "default".
  Study& workload(std::string name, std::vector<std::string> prompts = {}, Params params = {});
  /// The same for a whole Workload, such as one that is not to be checked.
  Study& workload(Workload workload);
  /// Changes a parameter in each workload added so far that has it.
  Study& param(const std::string& name, const Params::Value& value);
  /// Makes each workload into one for each value of that parameter, when the study runs. It
  /// replaces an axis of the same name. Throws InputError for no value, an empty one, the same one
  /// twice, or a name that is empty or holds a space or "=".
  Study& axis(std::string name, std::vector<Params::Value> values);

  /// Replaces the check of outputs. An attention kernel is still held against the reference.
  Study& check(Check check);
  /// Adds a reporter, beside the console's. Under `torchlap::main` it gets only `begin` and `end`,
  /// both with the final results; those of `Program::reporters` get the progress too. Throws
  /// InputError for null.
  Study& reporter(std::shared_ptr<Reporter> reporter);
  /// The metrics that tables show.
  Study& columns(std::vector<Column> columns);
  /// Records a setting, such as "model", in the environment and in the study's identity.
  Study& fact(std::string name, Params::Value value);
  /// Adds a digest of a file or folder, such as the weights, to the study's identity. Throws
  /// InputError if it does not exist.
  Study& input_file(const std::string& name, std::filesystem::path path);
  /// Adds a warning to the results, such as that a setting has no effect.
  Study& warning(std::string text);

  /// The options that it was made with, to change before `run`.
  StudyOptions& options() { return parts_.options; }

  /// Measures in this process, and leaves libtorch's global state as it was. A fault in one cell is
  /// that cell's status. Throws InputError for a study that cannot run, and what `load` throws.
  Results run() const;

  /// Not API.
  const detail::StudyParts& parts() const { return parts_; }

 private:
  detail::StudyParts parts_;
};

}  // namespace torchlap
