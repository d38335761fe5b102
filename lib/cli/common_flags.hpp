#pragma once

#include "schedule/schedule.hpp"
#include "torchlap/cli/main.hpp"

namespace torchlap::detail {

/// What a command line, which need not parse, gives as the value of a flag.
std::optional<std::string> last_value_of(const std::string& flag,
                                         const std::vector<std::string>& arguments);

/// The flags of every measuring command, as typed.
struct CommonFlags {
  std::vector<std::string> backends;
  std::optional<std::string> device;
  std::optional<std::string> dtype;
  std::optional<std::int64_t> threads;
  std::optional<std::int64_t> seed;
  std::optional<double> budget;
  std::optional<std::int64_t> rounds;
  std::optional<double> min_warm_up;
  std::optional<std::string> pairing;
  std::optional<std::string> timer;
  std::optional<std::string> cache;
  std::optional<std::string> launch_gaps;
  bool no_verify = false;
  std::optional<std::string> quality;
  bool explain = false;
  std::vector<std::string> load;
  std::vector<std::string> require;
  std::vector<std::string> params;
  std::vector<std::string> axes;
  std::string out;
  std::string benchmark_dir;
  std::string capture_cases;
  std::optional<std::int64_t> save_call;
  bool save_failing_calls = false;
  bool trace = false;
  std::string isolate = "worker";
  std::int64_t max_launches = 1;
  double timeout = 600;
  bool show_output = false;
  bool resume = false;
  std::string shard;

  /// The program's usage with these flags added. It points into this object.
  Usage usage_for(const Program& program);

  /// From `--shard`, or else a Slurm array's variables. Throws InputError.
  Shard chosen_shard() const;
  /// `--out`, or else a folder named after the command.
  std::filesystem::path out_folder(const std::vector<std::string>& arguments,
                                   const Program& program) const;

  /// Loads the libraries, calls the factory, and lays the flags that were given over its study. It
  /// touches the device, so only the process that measures calls it.
  Study make_study(const std::vector<std::string>& arguments, const Program& program) const;
};

}  // namespace torchlap::detail
