#include "report/output_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <iostream>
#include <map>
#include <set>

#include "core/strings.hpp"
#include "report/charts/charts.hpp"
#include "report/own_files.hpp"
#include "report/wording.hpp"
#include "results/results_json.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/core/text.hpp"
#include "torchlap/report/reporters.hpp"

namespace torchlap {
namespace detail {
namespace {

using Paths = std::vector<fs::path>;
using Cells = std::vector<const CellResult*>;

constexpr std::array kReportNames{"benchmark.json", "results.csv", "results.md", "report.html",
                                  "results.json"};
constexpr const char* kJournalName = "journal.jsonl";
constexpr const char* kLogName = "worker.log";

/// What is made from a run's results, and then the results. Some files are known as ours by one
/// that follows them here.
std::vector<std::string> report_names() {
  std::vector<std::string> names{"junit.xml", "job_summary.md"};
  for (const std::string chart : kChartNames) {
    names.insert(names.end(), {chart + ".png", chart + ".svg"});
  }
  names.insert(names.end(), kReportNames.begin(), kReportNames.end());
  return names;
}

/// Links are the user's own arrangement, and are left out.
void list_files(Paths& files, const fs::path& folder,
                const std::function<bool(const std::string&)>& is_wanted) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (fs::is_regular_file(entry.symlink_status(ignored)) &&
        is_wanted(entry.path().filename().string())) {
      files.push_back(entry.path());
    }
  }
}

/// Images are images/WORKLOAD/BACKEND-N.png, and traces are traces/WORKLOAD.BACKEND.json and .md.
/// Their temporary files are listed too.
Paths images_and_traces(const fs::path& folder, const Cells& cells) {
  std::set<std::string> traces;
  std::map<std::string, std::set<std::string>> images;
  for (const CellResult* cell : cells) {
    const std::string workload = file_name_for(cell->workload);
    const std::string backend = file_name_for(cell->backend);
    traces.insert(
        {fmt::format("{}.{}.json", workload, backend), fmt::format("{}.{}.md", workload, backend)});
    images[workload].insert(backend);
  }
  Paths files;
  list_files(files, folder / "traces", [&](const std::string& name) {
    return traces.contains(name) || traces.contains(target_of_temporary(name));
  });
  for (const auto& workload : images) {
    const auto is_image = [&](const std::string& name) {
      const std::string stem = fs::path(name).stem().string();
      const std::size_t dash = stem.rfind('-');
      return name.ends_with(".png") && dash != std::string::npos &&
             workload.second.contains(stem.substr(0, dash)) &&
             parse_integer(stem.substr(dash + 1)).has_value();
    };
    list_files(files, folder / "images" / workload.first, [&](const std::string& name) {
      return is_image(name) || is_image(target_of_temporary(name));
    });
  }
  return files;
}

Cells all_cells(const Results& results) {
  Cells cells;
  cells.reserve(results.cells.size());
  for (const CellResult& cell : results.cells) {
    cells.push_back(&cell);
  }
  return cells;
}

/// The files in `folder` that belong to these cells, or were made from their run's results.
Paths files_of_run(const fs::path& folder, const Cells& cells) {
  Paths files = images_and_traces(folder, cells);
  for (const std::string& name : report_names()) {
    if (std::error_code absent;
        !fs::is_symlink(folder / name, absent) && is_own_file(folder / name)) {
      files.push_back(folder / name);
    }
  }
  return files;
}

/// With the subfolders of `folder` that this empties.
void remove_files(const fs::path& folder, const Paths& files) {
  std::error_code ignored;
  for (const fs::path& file : files) {
    fs::remove(file, ignored);
    for (fs::path below = file.lexically_relative(folder).parent_path();
         !below.empty() && !fs::is_symlink(folder / below, ignored); below = below.parent_path()) {
      fs::remove(folder / below, ignored);
    }
  }
}

void remove_temporary_files(const fs::path& folder) {
  std::vector<std::string> names = report_names();
  names.emplace_back(kJournalName);
  Paths files;
  list_files(files, folder, [&](const std::string& name) {
    return std::ranges::count(names, target_of_temporary(name)) > 0;
  });
  remove_files(folder, files);
}

bool is_same_run(const Results& earlier, const Results& results) {
  const std::string run = results.environment.get("run_id", "");
  return run == earlier.environment.get("run_id", "") &&
         (!run.empty() || std::ranges::equal(earlier.cells, results.cells, {},
                                             &CellResult::samples_s, &CellResult::samples_s));
}

/// The cells of `earlier` that `results` has not taken over, by resuming or merging it.
Cells replaced_cells(const Results& earlier, const Results& results) {
  const bool resumed = is_same_run(earlier, results);
  std::map<std::pair<std::string_view, std::string_view>, const CellResult*> current;
  for (const CellResult& cell : results.cells) {
    current[{cell.workload, cell.backend}] = &cell;
  }
  Cells replaced = all_cells(earlier);
  std::erase_if(replaced, [&](const CellResult* cell) {
    const auto found = current.find({cell->workload, cell->backend});
    return found != current.end() && found->second->status != Status::pending &&
           (resumed ||
            (found->second->status == cell->status && found->second->samples_s == cell->samples_s));
  });
  return replaced;
}

std::optional<Results> earlier_results(const fs::path& folder) {
  try {
    std::error_code absent;
    if (fs::is_regular_file(folder / "results.json", absent)) {
      return read_results(folder / "results.json");
    }
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;  // with no list of its cells, no image or trace is known to be ours
  }
}

/// Whether it finished some cells and not all. The journal can be ahead of results.json, and a
/// resumed run whose load crashed has no cell left pending.
bool is_stopped_run(const fs::path& folder, const std::optional<Results>& run) {
  const fs::path journal = folder / kJournalName;
  const auto has_journalled_cells = [&] {
    return is_own_file(journal) && std::ranges::count(read_bytes(journal), '\n') > 1;
  };
  if (!run) {
    return has_journalled_cells();  // nothing shows that it finished
  }
  const bool has_timed_cells = std::ranges::count(run->cells, Status::ok, &CellResult::status) > 0;
  const bool lost_its_load = !run->load_s && !run->errors.empty() && is_own_file(journal);
  return run->complete ? lost_its_load && has_timed_cells
                       : has_timed_cells || has_journalled_cells();
}

/// Into a new subfolder, which it returns. The log is copied, since the next run has begun to add
/// to it.
fs::path move_run_aside(const fs::path& folder, const Cells& cells) {
  fs::path aside;
  for (int number = 1; aside.empty() || fs::exists(fs::symlink_status(aside)); ++number) {
    aside = folder / fmt::format("stopped-{}", number);
  }
  fs::create_directory(aside);
  if (is_own_file(folder / kLogName)) {
    fs::copy_file(folder / kLogName, aside / kLogName);
  }
  Paths files = files_of_run(folder, cells);
  for (const char* name : {"results.json", kJournalName}) {  // also where they are links
    if (is_own_file(folder / name) && std::ranges::count(files, folder / name) == 0) {
      fs::copy_file(folder / name, aside / name);
    }
  }
  for (const fs::path& file : files) {
    const fs::path moved = aside / file.lexically_relative(folder);
    fs::create_directories(moved.parent_path());
    fs::rename(file, moved);
  }
  remove_files(folder, files);
  return aside;
}

void mark_as_stale(const fs::path& folder) {
  if (is_own_file(folder / "results.json")) {
    write_file(folder / kStaleMark,
               "A later run into this folder has written no results, so results.json passes no "
               "gate.\nDelete this file to use those results all the same.\n");
  }
}

void require_no_input_among_reports(const fs::path& folder, const Paths& inputs) {
  std::vector<std::string> names = report_names();
  names.insert(names.end(), {kJournalName, kLogName});
  for (const fs::path& input : inputs) {
    for (const std::string& name : names) {
      if (std::error_code absent; fs::equivalent(input, folder / name, absent)) {
        throw InputError(fmt::format("{} is an input, and would be replaced: give another --out",
                                     input.string()));
      }
    }
  }
}

}  // namespace

// The folder itself is locked, so nothing is left behind however the process ends.
Descriptor lock_output_folder(const fs::path& folder) {
  std::error_code fault;
  if (!fs::create_directories(folder, fault) && fault) {
    throw InputError(
        fmt::format("cannot make the folder {}: {}", folder.string(), fault.message()));
  }
  Descriptor lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Any other failure means that the file system has no such locks.
  if (lock && ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError(
        fmt::format("another run has locked the folder {}: wait for it, or give another --out",
                    folder.string()));
  }
  return lock;
}

void require_reports_replaceable(const fs::path& folder) {
  for (const char* name : kReportNames) {
    require_replaceable(folder / name);
  }
  require_chart_replaceable(folder, "times");
}

FolderClaim::FolderClaim(const fs::path& folder, const Paths& inputs, Say say)
    : folder_(folder.empty() ? "." : folder),
      lock_(lock_output_folder(folder_)),
      say_(std::move(say)),
      earlier_(earlier_results(folder_)),
      was_stale_(fs::exists(folder_ / kStaleMark)) {
  require_no_input_among_reports(folder_, inputs);
  require_reports_replaceable(folder_);
  mark_as_stale(folder_);
}

void FolderClaim::require_room_for(const Results& planned) const {
  const std::size_t workloads = by_workload(planned).size();
  const bool sweep = is_sweep(planned, workloads);
  const bool compares = planned.cells.size() > workloads;
  const auto any_cell = [&](const auto& is) { return std::ranges::any_of(planned.cells, is); };
  for (const auto& [chart, may_be_drawn] :
       {std::pair(sweep ? "ratios" : "speedups", compares), std::pair("stages", !sweep),
        std::pair("scaling", any_cell([](const CellResult& c) { return c.point.has_value(); })),
        std::pair("errors", compares), std::pair("layers", compares)}) {
    if (may_be_drawn) {
      require_chart_replaceable(folder_, chart);
    }
  }
  const Paths ours = images_and_traces(folder_, earlier_ ? all_cells(*earlier_) : Cells());
  for (const fs::path& file : images_and_traces(folder_, all_cells(planned))) {
    if (std::ranges::count(ours, file) == 0) {
      require_replaceable(file);
    }
  }
}

bool FolderClaim::holds_stopped_run() const { return is_stopped_run(folder_, earlier_); }

void FolderClaim::begin(const Results& results) {
  was_stale_ = false;
  clear_once(results);
}

void FolderClaim::end(const Results& results) { clear_once(results); }

void FolderClaim::clear_once(const Results& results) {
  if (std::exchange(cleared_, true)) {
    return;
  }
  remove_temporary_files(folder_);
  const bool same_run = earlier_ && is_same_run(*earlier_, results);
  const Cells replaced = earlier_ ? replaced_cells(*earlier_, results) : Cells();
  if (!same_run && holds_stopped_run()) {
    const fs::path aside = move_run_aside(folder_, replaced);
    say_(results, "The run that was stopped here is kept in " + aside.string());
  } else if (!same_run ||
             !std::ranges::equal(earlier_->cells, results.cells, {}, &CellResult::status,
                                 &CellResult::status) ||
             !replaced.empty()) {
    Paths files = files_of_run(folder_, replaced);
    if (same_run) {
      std::erase(files, folder_ / "results.json");
    }
    remove_files(folder_, files);
  }
  if (!same_run) {
    remove_own_file(folder_ / kJournalName);
  }
  // Reporting stale results again does not make them fresh.
  if (std::error_code ignored; !same_run || !was_stale_) {
    fs::remove(folder_ / kStaleMark, ignored);
  }
  earlier_.reset();
}

void mark_failed_start(const fs::path& folder) {
  try {
    if (is_own_file(folder / "results.json")) {
      const Descriptor lock = lock_output_folder(folder);
      mark_as_stale(folder);
    }
  } catch (const Error&) {
    return;  // the fault that stopped the run is the one to report
  }
}

void remove_run(const fs::path& folder) {
  const std::optional<Results> run = earlier_results(folder);
  if (!run || is_stopped_run(folder, run)) {
    return;
  }
  remove_temporary_files(folder);
  remove_own_file(folder / kJournalName);
  remove_own_file(folder / kLogName);
  Paths files = files_of_run(folder, all_cells(*run));
  files.push_back(folder / kStaleMark);
  remove_files(folder, files);
  if (std::error_code not_empty; !fs::is_symlink(folder, not_empty)) {
    fs::remove(folder, not_empty);
  }
}

}  // namespace detail

std::shared_ptr<Reporter> claim_folder(const std::filesystem::path& folder,
                                       const std::vector<std::filesystem::path>& inputs) {
  return std::make_shared<detail::FolderClaim>(
      folder, inputs,
      [](const Results&, const std::string& line) { std::cerr << printable(line) << '\n'; });
}

}  // namespace torchlap
