#include "cli/common_flags.hpp"

#include <ATen/detail/CUDAHooksInterface.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <set>

#include "cli/flags/parse.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "results/identity.hpp"
#include "results/results_json.hpp"
#include "run/axes.hpp"
#include "run/study_plan.hpp"
#include "tensors/seeded_defaults.hpp"
#include "torchlap/timing/device.hpp"
#include "workers/ranks.hpp"

namespace torchlap::detail {
namespace {

/// After `load_library`, which leaves a name that is no file here to the loader's search.
fs::path file_of_loaded(const fs::path& library) {
  if (fs::exists(library)) {
    return fs::absolute(library);
  }
  void* handle = ::dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  link_map* map = nullptr;
  if (handle == nullptr || ::dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    throw Error("cannot tell which file was loaded for " + library.string());
  }
  return fs::absolute(map->l_name);
}

/// Under a launcher each rank takes its own GPU, unless the flag names one.
at::Device device_for_this_rank(const std::string& name) {
  const at::Device device = parse_device(name);
  const std::optional<RankInfo> rank = rank_from_environment();
  if (!rank || !device.is_cuda() || name.find(':') != std::string::npos) {
    return device;
  }
  return {at::kCUDA, static_cast<c10::DeviceIndex>(rank->local_rank %
                                                   at::detail::getCUDAHooks().deviceCount())};
}

void apply_given(const CommonFlags& flags, const fs::path& out, StudyOptions& options) {
  if (flags.device) {
    options.device = device_for_this_rank(*flags.device);
  }
  if (flags.dtype) {
    options.dtype = parse_dtype(*flags.dtype);
  }
  if (flags.threads) {
    options.threads = static_cast<int>(*flags.threads);
  }
  if (flags.seed) {
    options.seed = *flags.seed;
  }
  if (flags.budget) {
    options.budget = Seconds(*flags.budget);
  }
  if (flags.budget || flags.rounds) {
    options.rounds = flags.rounds;
  }
  if (flags.pairing) {
    options.pairing = pairing_named(*flags.pairing);
  }
  if (flags.min_warm_up) {
    options.min_warm_up = Seconds(*flags.min_warm_up);
  }
  if (flags.timer) {
    options.timer = *flags.timer == "host"    ? host_timer
                    : *flags.timer == "event" ? event_timer
                                              : graph_timer;
  }
  if (flags.cache) {
    options.cache = *flags.cache == "cold" ? Cache::cold : Cache::warm;
  }
  if (flags.launch_gaps) {
    options.remove_launch_gaps = *flags.launch_gaps == "remove";
  }
  if (flags.no_verify) {
    options.check = false;
  }
  options.quality = flags.quality.value_or(options.quality);
  options.explain = options.explain || flags.explain;
  if (!flags.require.empty()) {
    options.require = flags.require;
  }
  if (!flags.capture_cases.empty()) {
    options.capture_cases = flags.capture_cases;
  }
  options.save_call = flags.save_call.value_or(options.save_call);
  options.save_failing_calls = options.save_failing_calls || flags.save_failing_calls;
  if (options.call_folder.empty()) {
    options.call_folder = out / "calls";
  }
  if (flags.trace) {
    options.trace_folder = out / "traces";
  }
}

Params params_from_flags(const std::vector<std::string>& settings) {
  Params params;
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw InputError(fmt::format("--param is '{}', but must be name=value", setting));
    }
    params.set(setting.substr(0, equals), setting.substr(equals + 1));
  }
  return params;
}

/// What the factory has not read is meant for the workloads.
void set_workload_params(const Params& params, Study& study) {
  const std::vector<std::string> unread = params.unread();
  for (const auto& item : params.items()) {
    if (std::ranges::count(unread, item.first) == 0) {
      continue;
    }
    if (std::ranges::none_of(study.parts().workloads, [&](const Workload& workload) {
          return workload.params.contains(item.first);
        })) {
      throw InputError(fmt::format(
          "--param {}: no workload has a parameter of that name, and the factory does not read one",
          item.first));
    }
    study.param(item.first, item.second);
  }
}

void add_axes(const std::vector<std::string>& texts, const Params& params, Study& study) {
  std::set<std::string> names;
  for (const std::string& text : texts) {
    StudyAxis axis = parse_axis(text);
    if (!names.insert(axis.name).second || params.contains(axis.name)) {
      throw InputError(
          fmt::format("--axis {}: another --axis or a --param sets it too", axis.name));
    }
    study.axis(std::move(axis.name), std::move(axis.values));
  }
}

/// Calls the factory again, from the state that the CPU's default generator has now, so that it
/// draws the same weights.
StudyForDtype factory_in_dtype(const Program& program, const Options& options) {
  const at::Tensor state = at::globalContext().defaultGenerator(at::kCPU).get_state();
  return [make_study = program.make_study, options, state](at::ScalarType dtype) {
    const SeededDefaults restored(at::kCPU, 0);
    at::Generator generator = at::globalContext().defaultGenerator(at::kCPU);
    generator.set_state(state);
    Options changed = options;
    changed.dtype = dtype;
    return make_study(changed);
  };
}

void warn_of_idle_flags(const CommonFlags& flags, Study& study) {
  if (flags.save_failing_calls && !study.options().check) {
    study.warning("--save-failing-calls had no effect: no call is checked");
  }
  if (flags.isolate == "none" && flags.timeout != CommonFlags().timeout) {
    study.warning("--timeout had no effect: with --isolate none there is no worker to stop");
  }
  if (flags.launch_gaps == "remove" && (study.options().device.is_cpu() || flags.timer == "host")) {
    study.warning("--launch-gaps had no effect: only a GPU's own timers can leave them out");
  }
  if (flags.budget && flags.rounds) {
    study.warning("--budget did not limit the sampling: --rounds is given too");
  }
}

}  // namespace

std::optional<std::string> last_value_of(const std::string& flag,
                                         const std::vector<std::string>& arguments) {
  std::optional<std::string> value;
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    if (arguments[i - 1] == flag) {
      value = arguments[i];
    } else if (arguments[i].starts_with(flag + "=")) {
      value = arguments[i].substr(flag.size() + 1);
    }
  }
  return value;
}

Usage CommonFlags::usage_for(const Program& program) {
  constexpr double kYear = 3.2e7;
  std::vector<Flag> common = {
      {.names = "--backends",
       .target = &backends,
       .help = "What to compare; the first is the baseline. math+kv_cache=off composes",
       .comma_separated = true},
      {.names = "--device DEVICE",
       .target = &device,
       .help = "auto (the default), cpu, cuda or cuda:N"},
      {.names = "--dtype",
       .target = &dtype,
       .help = "fp32, fp16 or bf16 (default: fp32 on the CPU, bf16 on a GPU)"},
      {.names = "--threads",
       .target = &threads,
       .help = "libtorch's CPU threads",
       .min = 1,
       .max = 4096},
      {.names = "--seed",
       .target = &seed,
       .help = "Seeds weights, inputs, sampling and the order of rounds (default: 0)",
       .min = 0},
      {.names = "--budget SECONDS",
       .target = &budget,
       .help = "Seconds of sampling for each workload (default: 10, or what a verdict needs)",
       .min = 0,
       .max = kYear},
      {.names = "--rounds",
       .target = &rounds,
       .help = "Take exactly this many rounds",
       .min = 1,
       .max = static_cast<double>(kMaxStudyRounds)},
      {.names = "--pairing",
       .target = &pairing,
       .help =
           "Compare whole runs, or the calls of attention and of swaps (default: auto, which takes "
           "calls where runs cannot resolve within the budget)",
       .choices = {"auto", "runs", "calls"}},
      {.names = "--min-warm-up SECONDS",
       .target = &min_warm_up,
       .help = "Seconds to warm each cell up, at least",
       .min = 0,
       .max = kYear},
      {.names = "--timer",
       .target = &timer,
       .help = "Default: host on the CPU, event on a GPU",
       .choices = {"host", "event", "graph"}},
      {.names = "--cache",
       .target = &cache,
       .help = "cold flushes the last-level cache before each call",
       .choices = {"cold", "warm"}},
      {.names = "--launch-gaps",
       .target = &launch_gaps,
       .help = "Of calls under 2 ms on a GPU (default: remove for kernels, else keep)",
       .choices = {"keep", "remove"}},
      {.names = "--no-verify",
       .target = &no_verify,
       .help = "Time backends without checking what they compute"},
      {.names = "--quality BAR",
       .target = &quality,
       .help = "Time lossy backends too: measure, or limits such as kl=0.02,top1=95,psnr=35"},
      {.names = "--explain",
       .target = &explain,
       .help = "Take extra runs to say in which layers and operators the backends differ"},
      {.names = "--load LIB.so",
       .target = &load,
       .help = "A shared library that registers operators"},
      {.names = "--require",
       .target = &require,
       .help = "Backends for which a skip is a failure",
       .comma_separated = true},
      {.names = "--param NAME=VALUE",
       .target = &params,
       .help = "A setting for the study's factory, or a new value for a workload's parameter"},
      {.names = "--axis NAME=A,B,C",
       .target = &axes,
       .help = "Run each workload at each of these values of a parameter, and chart the scaling"},
      {.names = "--out DIR",
       .target = &out,
       .help = "The folder for reports (default: torchlap-results/COMMAND)"},
      {.names = "--benchmark-dir DIR",
       .target = &benchmark_dir,
       .help = "Add the results to this folder's history and charts"},
      {.names = "--capture-cases FILE",
       .target = &capture_cases,
       .help = "Write the attention calls to this case file"},
      {.names = "--save-call",
       .target = &save_call,
       .help = "Save this call of attention, or of each swap, from 1, with its tensors",
       .min = 1},
      {.names = "--save-failing-calls",
       .target = &save_failing_calls,
       .help = "Save the first call that each cell fails on, with its tensors"},
      {.names = "--trace",
       .target = &trace,
       .help = "Trace one extra run of each cell, for Perfetto"},
      {.names = "--isolate",
       .target = &isolate,
       .help = "One worker process, one for each backend, or none",
       .choices = {"worker", "backend", "none"}},
      {.names = "--max-launches",
       .target = &max_launches,
       .help = "With --isolate backend: the most launches of each. A verdict needs 7 or more",
       .min = 1,
       .max = 1000},
      {.names = "--timeout SECONDS",
       .target = &timeout,
       .help = "Seconds that one call, or the load, may take in a worker",
       .min = 0.001,
       .max = kYear},
      {.names = "--show-output",
       .target = &show_output,
       .help = "Pass what the pipeline prints through, besides logging it"},
      {.names = "--resume",
       .target = &resume,
       .help = "Keep the cells that an interrupted run finished in --out"},
      {.names = "--shard I/N",
       .target = &shard,
       .help = "Measure every Nth workload, counting I from 0 (default: a Slurm array's task)"},
  };
  for (const auto& [name, alias] : program.aliases) {
    const auto flag = std::ranges::find_if(
        common, [&wanted = name](const Flag& f) { return first_name(f) == wanted; });
    if (flag == common.end()) {
      throw Error(fmt::format("there is no common flag {} for {} to stand for", name, alias));
    }
    flag->names.insert(std::min(flag->names.find(' '), flag->names.size()), "," + alias);
  }
  Usage usage = program.usage;
  usage.flags.insert(usage.flags.end(), common.begin(), common.end());
  return usage;
}

Shard CommonFlags::chosen_shard() const {
  if (shard.empty()) {
    const auto slurm = [](const char* name) { return parse_integer(environment_variable(name)); };
    const auto task = slurm("SLURM_ARRAY_TASK_ID");
    const auto count = slurm("SLURM_ARRAY_TASK_COUNT");
    if (!task || !count) {
      return {};
    }
    const std::int64_t first = slurm("SLURM_ARRAY_TASK_MIN").value_or(0);
    const std::int64_t step = std::max<std::int64_t>(1, slurm("SLURM_ARRAY_TASK_STEP").value_or(1));
    const std::int64_t index = (*task - first) / step;
    if (index < 0 || index >= *count ||
        slurm("SLURM_ARRAY_TASK_MAX").value_or(0) > first + (*count - 1) * step) {
      throw InputError("this Slurm array's task numbers have gaps; give --shard I/N");
    }
    return {index, *count};
  }
  const std::optional<Shard> given = parse_shard(shard);
  if (!given) {
    throw InputError(fmt::format(
        "--shard is '{}', but must be I/N with I from 0 to N-1, and N at most a million", shard));
  }
  return *given;
}

fs::path CommonFlags::out_folder(const std::vector<std::string>& arguments,
                                 const Program& program) const {
  const std::string& subcommand = program.usage.subcommand;
  const fs::path folder =
      !out.empty() ? fs::path(out)
                   : "torchlap-results" / (subcommand.empty() ? fs::path(arguments.at(0)).filename()
                                                              : fs::path(subcommand));
  // The tasks of an array share one command line, and must not share a folder.
  const Shard part = chosen_shard();
  return part.count > 1 && (out.empty() || shard.empty())
             ? folder / fmt::format("shard-{}", part.index)
             : folder;
}

Study CommonFlags::make_study(const std::vector<std::string>& arguments,
                              const Program& program) const {
  // Found before the program can change folder. An unset shell variable gives an empty name.
  std::vector<std::pair<std::string, fs::path>> loaded;
  for (const fs::path library : load) {
    if (!library.empty()) {
      load_library(library);
      loaded.emplace_back(library.filename(), file_of_loaded(library));
    }
  }
  Options options;
  options.device = device_for_this_rank(device.value_or("auto"));
  options.backends = backends;
  options.params = params_from_flags(params);
  options.out = out_folder(arguments, program);
  apply_given(*this, options.out, options);
  options.dtype = options.dtype.value_or(default_dtype(options.device));

  StudyForDtype again = factory_in_dtype(program, options);
  Study study = program.make_study(options);
  if (!study.parts().study_for_dtype && !study.parts().pipeline_for_dtype) {
    study.study_for_dtype(std::move(again));
  }
  add_axes(axes, options.params, study);
  set_workload_params(options.params, study);
  for (const auto& [name, file] : loaded) {
    study.input_file(fmt::format("{}{}", kCodeKey, name), file);
  }
  apply_given(*this, options.out, study.options());
  if (!backends.empty()) {
    study.backends(backends);
  }
  for (const auto& [name, value] : options.params.items()) {
    study.fact("param." + name, value);
  }
  warn_of_idle_flags(*this, study);
  return study;
}

}  // namespace torchlap::detail
