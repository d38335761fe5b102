#include "torchlap/cli/main.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <iostream>

#include "cli/common_flags.hpp"
#include "cli/flags/parse.hpp"
#include "core/unicode.hpp"
#include "results/identity.hpp"
#include "run/local_runner.hpp"
#include "run/rank_group.hpp"
#include "schedule/journal.hpp"
#include "torchlap/timing/device.hpp"
#include "workers/interrupt.hpp"
#include "workers/separate_workers.hpp"
#include "workers/worker_side.hpp"

namespace torchlap {
namespace detail {
namespace {

/// The parent's side of one measuring command.
class Measurement {
 public:
  Measurement(const std::vector<std::string>& arguments, const Program& program,
              const CommonFlags& flags)
      : arguments_(arguments),
        program_(program),
        flags_(flags),
        out_(flags.out_folder(arguments, program)),
        rank_(rank_from_environment()),
        log_(std::make_shared<WorkerLog>(
            out_ / (rank_ ? fmt::format("worker-{}.log", rank_->rank) : "worker.log"),
            flags.show_output, flags.resume)) {
    if (flags.max_launches > 1 && flags.isolate != "backend") {
      throw InputError("--max-launches goes with --isolate backend");
    }
    if (flags.pairing == "calls" && flags.isolate == "backend") {
      throw InputError(
          "--pairing calls runs two kernels in one process, and --isolate backend gives each its "
          "own");
    }
    if (rank_ && flags.isolate != "worker") {
      throw InputError("several ranks need --isolate worker");
    }
    if (!rank_ || rank_->rank == 0) {
      claim_ = claim_folder(out_);
    }
  }

  ~Measurement() {
    std::error_code not_empty;
    if (flags_.out.empty() && fs::remove(out_, not_empty)) {
      fs::remove(out_.parent_path(), not_empty);
    }
  }

  /// Nothing on a rank that only follows.
  std::optional<Results> run(std::shared_ptr<Reporter> console) {
    console_ = std::move(console);
    if (flags_.isolate == "none") {
      LocalRunner runner(flags_.make_study(arguments_, program_).parts());
      return run_together(runner);
    }
    if (rank_) {
      return run_on_ranks();
    }
    auto worker = make_worker({});
    if (flags_.isolate == "worker") {
      return run_together(*worker);
    }

    const Plan plan = worker->describe();
    worker = make_worker({});  // the first one's factory may hold a model
    SeparateWorkers::Options options{.max_launches = flags_.max_launches};
    for (const BackendPlan& backend : plan.backends) {
      options.backends.push_back(backend.name);
    }
    options.make_worker = [&](const std::string& name) {
      return make_worker(std::ranges::find(plan.backends, name, &BackendPlan::name)->environment);
    };
    SeparateWorkers placement(std::move(options));
    return run_plan(plan, placement, *worker);
  }

 private:
  std::unique_ptr<WorkerRunner> make_worker(
      const std::map<std::string, std::string>& environment,
      const std::function<void()>& also_watch = [] {}) const {
    const auto& arguments =
        program_.worker_arguments.empty() ? arguments_ : program_.worker_arguments;
    return std::make_unique<WorkerRunner>(WorkerOptions{
        {"/proc/self/exe", arguments, environment}, Seconds(flags_.timeout), log_, [also_watch] {
          if (InterruptWatch::received != 0) {
            throw Stopped();
          }
          also_watch();
        }});
  }

  std::optional<Results> run_on_ranks() {
    RankGroup group(*rank_, Seconds(flags_.timeout));
    const auto worker = make_worker({}, [&] { group.require_all_alive(); });
    if (rank_->rank != 0) {
      group.follow(*worker);
      log_->remove_earlier();
      return std::nullopt;
    }
    const std::unique_ptr<Runner> everywhere = group.lead(*worker);
    return run_together(*everywhere);
  }

  Results run_together(Runner& runner) {
    SharedRunner placement(runner);
    return run_plan(runner.describe(), placement, runner);
  }

  Results run_plan(Plan plan, Placement& placement, Runner& holder_of_reporters) {
    const Shard shard = flags_.chosen_shard();
    plan.identity.set("shard", fmt::format("{}/{}", shard.index, shard.count))
        .set("isolation", placement.paired() ? "together" : "backend");
    plan.identity.set("timer", flags_.timer.value_or("default"))
        .set("cache", flags_.cache.value_or("default"));
    Journal journal =
        flags_.resume ? read_journal(out_ / "journal.jsonl", plan.identity) : Journal();
    if (journal.identity.empty() && !flags_.no_verify) {
      journal.forget_workloads([](const CellResult& cell) { return !is_checked(cell); });
    }

    Schedule schedule{
        .reporters = folder_reporters(out_),
        .stop_requested = [] { return InterruptWatch::received != 0; },
        .environment = journal.environment.set("isolation", flags_.isolate),
        .resumed = std::move(journal.cells),
        .shard = shard,
        .resumed_identity = journal.identity,
        .requested_dtype = flags_.dtype ? dtype_name(parse_dtype(*flags_.dtype)) : ""};
    schedule.reporters.insert(schedule.reporters.begin(),
                              {claim_, journal_reporter(out_ / "journal.jsonl", plan.identity)});
    if (program_.reporters) {
      std::ranges::copy(program_.reporters(), std::back_inserter(schedule.reporters));
    }
    if (plan.has_reporters) {
      schedule.reporters.push_back(std::make_shared<InWorker>(holder_of_reporters, *log_));
    }
    schedule.reporters.push_back(console_);
    Results results = run_schedule(plan, placement, schedule);
    log_->remove_earlier();
    return results;
  }

  /// Stands for the reporters that the factory gave to the study, which live in the worker.
  class InWorker : public Reporter {
   public:
    InWorker(Runner& runner, WorkerLog& log) : runner_(runner), log_(log) {}
    void end(const Results& results) override {
      if (InterruptWatch::received == 0) {
        log_.show();
        runner_.report(results);
      }
    }

   private:
    Runner& runner_;
    WorkerLog& log_;
  };

  const InterruptWatch interrupts_;
  const std::vector<std::string>& arguments_;
  const Program& program_;
  const CommonFlags& flags_;
  fs::path out_;
  std::optional<RankInfo> rank_;
  std::shared_ptr<WorkerLog> log_;
  /// Null on a rank that only follows.
  std::shared_ptr<Reporter> claim_;
  std::shared_ptr<Reporter> console_;
};

void serve_study(const std::vector<std::string>& arguments, const Program& program,
                 const CommonFlags& flags) {
  WorkerSide worker;
  std::optional<LocalRunner> runner;
  // Made within a request, so that a fault in the factory is that request's error.
  const auto get_runner = [&]() -> Runner& {
    if (!runner) {
      runner.emplace(flags.make_study(arguments, program).parts(),
                     [&](std::int64_t slot) { worker.heartbeat(slot); });
    }
    return *runner;
  };
  worker.serve([&](const Json& request) { return reply_to(get_runner, request); });
}

int run_program(const std::vector<std::string>& arguments, const Program& program,
                const CommonFlags& flags) {
  if (is_worker()) {
    serve_study(arguments, program, flags);
    return 0;
  }
  try {
    if (const std::optional<int> status = program.instead ? program.instead() : std::nullopt) {
      return *status;
    }
    const std::optional<Results> results =
        Measurement(arguments, program, flags).run(console_reporter());
    if (results) {
      std::cerr << "Reports are in " << printable(flags.out_folder(arguments, program).string())
                << (results->complete ? "\n" : "; --resume continues this run\n");
    }
    if (InterruptWatch::received == 0) {
      return results ? results->exit_status() : 0;
    }
  } catch (const Stopped& stopped) {
    std::cerr << stopped.what() << '\n';
  }
  return 128 + InterruptWatch::received;  // as a shell reports a signal
}

}  // namespace
}  // namespace detail

int main(int argc, char** argv, StudyFactory make_study) {
  return main({argv, argv + argc}, {.make_study = std::move(make_study)});
}

int main(const std::vector<std::string>& arguments, const Program& program) {
  detail::CommonFlags flags;
  return run_command(arguments, flags.usage_for(program),
                     [&] { return detail::run_program(arguments, program, flags); });
}

Results measure(const std::vector<std::string>& arguments, const Program& program) {
  detail::CommonFlags flags;
  if (detail::parse_flags(arguments, flags.usage_for(program))) {
    throw InputError("--help measures nothing");
  }
  std::ostream no_tables(nullptr);
  std::optional<Results> results =
      detail::Measurement(arguments, program, flags)
          .run(console_reporter(no_tables, std::cerr, ::isatty(STDERR_FILENO) != 0));
  if (detail::InterruptWatch::received != 0) {
    throw Stopped();
  }
  return std::move(results).value_or(Results());
}

}  // namespace torchlap
