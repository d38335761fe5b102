#include "torchlap/cli/main.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <iostream>

#include "cli/common_flags.hpp"
#include "cli/flags/parse.hpp"
#include "cli/program_files.hpp"
#include "core/quantities.hpp"
#include "core/unicode.hpp"
#include "report/output_folder.hpp"
#include "report/own_files.hpp"
#include "results/identity.hpp"
#include "run/local_runner.hpp"
#include "run/rank_group.hpp"
#include "schedule/journal.hpp"
#include "torchlap/report/history.hpp"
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
        out_(fs::absolute(flags.out_folder(arguments, program))),  // the program may change folder
        history_(fs::absolute(fs::path(".") / flags.benchmark_dir).lexically_normal()),
        rank_(rank_from_environment()),
        program_digest_(program_digest(program)) {
    if (flags.max_launches > 1 && flags.isolate != "backend") {
      throw InputError("--max-launches goes with --isolate backend");
    }
    if (flags.pairing == "calls" && flags.isolate == "backend") {
      throw InputError(
          "--pairing calls alternates two kernels in one process, and --isolate backend gives each "
          "its own");
    }
    if (rank_ && flags.isolate != "worker") {
      throw InputError("several ranks need --isolate worker");
    }
    const std::vector<fs::path> inputs = files_named_by(arguments);
    for (const fs::path& input : inputs) {
      if (std::error_code absent; fs::equivalent(input, flags.capture_cases, absent)) {
        throw InputError(
            fmt::format("{} is an input, and --capture-cases would replace it", input.string()));
      }
    }
    if (!rank_ || rank_->rank == 0) {
      claim_ =
          std::make_shared<FolderClaim>(out_, inputs, std::bind_front(&Measurement::say, this));
      require_replaceable(journal_file());
    }
    const fs::path log = out_ / (rank_ ? fmt::format("worker-{}.log", rank_->rank) : "worker.log");
    if (flags.isolate != "none" || is_own_file(log)) {
      claim_log(log);
    }
    log_ = std::make_shared<WorkerLog>(log, flags.show_output,
                                       flags.resume || (claim_ && claim_->holds_stopped_run()));
    code_->add(loaded_code(program));
  }

  ~Measurement() {
    std::error_code not_empty;
    if (flags_.out.empty() && fs::remove(out_, not_empty)) {
      fs::remove(out_.parent_path(), not_empty);
    }
  }

  /// False once the study has asked for no console.
  bool prints() const { return console_ != nullptr; }

  /// Measures the study. A rank that only follows gets no results.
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
    return std::make_unique<WorkerRunner>(WorkerOptions{{"/proc/self/exe", arguments, environment},
                                                        Seconds(flags_.timeout),
                                                        log_,
                                                        [also_watch] {
                                                          InterruptWatch::throw_if_received();
                                                          also_watch();
                                                        },
                                                        code_});
  }

  fs::path journal_file() const { return out_ / "journal.jsonl"; }

  void say(const Results& results, const std::string& line) const {
    if (console_) {
      console_->progress({.results = results, .notice = line});
    }
  }

  /// A worker reports the code that it loads, and this process must look for itself.
  void note_own_code() const {
    if (flags_.isolate == "none") {
      code_->add(loaded_code(program_));
    }
  }

  /// Refuses a run that would replace a user's file, or join cells of other code.
  void approve(const Results& planned, Journal& journal) const {
    claim_->require_room_for(planned);
    note_own_code();
    require_same_code(journal, program_digest_, *code_);
    claim_->begin(planned);  // here a failure to keep a stopped run ends this one
    if (const Json stored = journal.code.take_added(); !stored.is_null()) {
      code_->add_stored(stored);  // what the kept cells loaded, and the rest may not
    }
    if (flags_.resume) {
      say(planned, fmt::format("Resuming: {} of {} are kept", journal.cells.size(),
                               format_count(std::ssize(planned.cells), "cell")));
    }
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
    plan.identity.set("shard", shard_name(shard))
        .set("isolation", placement.paired() ? "together" : "backend");
    plan.identity.set("timer", flags_.timer.value_or("default"))
        .set("cache", flags_.cache.value_or("default"));
    log_->secrets().add(plan.secrets());
    const Params settings = log_->secrets().hide(plan.identity);
    console_ = plan.console ? console_ : nullptr;

    Journal journal = flags_.resume ? read_journal(journal_file(), settings) : Journal();
    if (!journal.identity.empty() && !journal.cells.empty() && journal.code.empty()) {
      plan.warnings.emplace_back(
          "the journal records no program, so nothing shows that this one measured the resumed "
          "cells");
    }
    if (journal.identity.empty() && !flags_.no_verify) {
      journal.forget_workloads([](const CellResult& cell) { return !is_checked(cell); });
    }
    if (!plan.settings.quality.empty()) {  // the bar may be new, and would then have them timed
      journal.forget_workloads([](const CellResult& cell) { return cell.status == Status::wrong; });
    }

    Schedule schedule{.reporters = folder_reporters(out_),
                      .stop_requested = [] { return InterruptWatch::received != 0; },
                      .environment = Params(journal.environment)
                                         .set("isolation", flags_.isolate)
                                         .set("program", program_digest_),
                      .resumed = journal.cells,
                      .shard = shard,
                      .resumed_identity = journal.identity,
                      .requested_dtype = flags_.dtype ? dtype_name(parse_dtype(*flags_.dtype)) : "",
                      .approve = [&](const Results& planned) { approve(planned, journal); }};
    const auto new_code = [&] {
      note_own_code();
      Json added = code_->take_added();
      if (!added.is_null()) {  // a cell may load its code only when it runs
        require_same_code(journal, program_digest_, *code_);
      }
      return added;
    };
    schedule.reporters.insert(schedule.reporters.begin(),
                              journal_reporter(journal_file(), settings, new_code));
    schedule.environment.update(describe_checkout());
    if (!flags_.benchmark_dir.empty()) {
      schedule.reporters.push_back(history_reporter(history_));
    }
    if (program_.reporters) {
      std::ranges::copy(program_.reporters(), std::back_inserter(schedule.reporters));
    }
    if (plan.has_reporters) {
      schedule.reporters.push_back(std::make_shared<InWorker>(holder_of_reporters, *log_));
    }
    if (console_) {
      schedule.reporters.push_back(console_);
    }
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
  fs::path history_;
  std::optional<RankInfo> rank_;
  std::string program_digest_;
  std::shared_ptr<CodeRecord> code_ = std::make_shared<CodeRecord>();
  std::shared_ptr<WorkerLog> log_;
  /// Null on a rank that only follows.
  std::shared_ptr<FolderClaim> claim_;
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
  std::set<fs::path> reported;
  worker.serve([&](const Json& request) {
    Json reply = reply_to(get_runner, request);
    if (request.value("op", "") != "sample") {
      for (const fs::path& file : loaded_code(program)) {
        if (reported.insert(file).second) {
          reply["code"].push_back(file.string());
        }
      }
    }
    return reply;
  });
}

/// For a run that wrote no results. Its command line need not parse.
void mark_earlier_results(const std::vector<std::string>& arguments, const Program& program) {
  try {
    const CommonFlags flags{.out = last_value_of("--out", arguments).value_or(""),
                            .shard = last_value_of("--shard", arguments).value_or("")};
    if (const std::optional<RankInfo> rank = rank_from_environment(); !rank || rank->rank == 0) {
      mark_failed_start(flags.out_folder(arguments, program));
    }
  } catch (const InputError&) {  // the shard or the rank is what is wrong
    if (const std::optional<std::string> out = last_value_of("--out", arguments)) {
      mark_failed_start(*out);
    }
  }
}

/// Sets `started` once the folder's results are this run's, or none are to be written.
int run_program(const std::vector<std::string>& arguments, const Program& program,
                const CommonFlags& flags, bool& started) {
  if (is_worker()) {
    serve_study(arguments, program, flags);
    return 0;
  }
  if (const std::optional<int> status = program.instead ? program.instead() : std::nullopt) {
    started = true;
    return *status;
  }
  Measurement measurement(arguments, program, flags);
  const std::optional<Results> results = measurement.run(console_reporter());
  started = true;
  if (results && measurement.prints()) {
    std::cerr << "Reports are in " << printable(flags.out_folder(arguments, program).string())
              << (results->complete ? "\n" : "; --resume continues this run\n");
  }
  if (InterruptWatch::received != 0) {
    return InterruptWatch::exit_status();
  }
  return results ? results->exit_status() : 0;
}

}  // namespace
}  // namespace detail

int main(int argc, char** argv, StudyFactory make_study) {
  return main({argv, argv + argc}, {.make_study = std::move(make_study)});
}

int main(const std::vector<std::string>& arguments, const Program& program) {
  detail::CommonFlags flags;
  bool started = detail::is_worker();
  const int status = run_command(arguments, flags.usage_for(program), [&] {
    return detail::run_program(arguments, program, flags, started);
  });
  if (status != 0 && !started) {
    detail::mark_earlier_results(arguments, program);
  }
  return status;
}

Results measure(const std::vector<std::string>& arguments, const Program& program) {
  detail::CommonFlags flags;
  std::ostream no_tables(nullptr);
  std::optional<Results> results;
  try {
    if (detail::parse_flags(arguments, flags.usage_for(program))) {
      throw InputError("--help measures nothing");
    }
    results = detail::Measurement(arguments, program, flags)
                  .run(console_reporter(no_tables, std::cerr, ::isatty(STDERR_FILENO) != 0));
  } catch (const std::exception&) {
    detail::mark_earlier_results(arguments, program);
    throw;
  }
  detail::InterruptWatch::throw_if_received();
  return std::move(results).value_or(Results());
}

}  // namespace torchlap
