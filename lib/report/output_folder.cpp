#include "report/output_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <functional>
#include <map>
#include <set>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "report/charts/charts.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/report/golden.hpp"
#include "torchlap/report/reporters.hpp"

namespace torchlap {
namespace detail {
namespace {

/// These are written when a run ends, so one that is killed would leave an earlier run's.
constexpr std::array kFinalReports{"results.csv", "results.md", "report.html"};

/// The folder itself is locked, so nothing is left behind however the process ends.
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

/// Links are the user's own arrangement, and stay. Returns whether a file was removed.
bool remove_files(const fs::path& folder, const std::function<bool(const std::string&)>& is_ours) {
  std::error_code ignored;
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (fs::is_regular_file(entry.symlink_status(ignored)) &&
        is_ours(entry.path().filename().string())) {
      files.push_back(entry.path());
    }
  }
  for (const fs::path& file : files) {
    fs::remove(file, ignored);
  }
  return !files.empty();
}

/// With their temporary files, and with the folder if that empties it.
bool remove_cell_files(const fs::path& folder,
                       const std::function<bool(const std::string&)>& is_ours) {
  const bool removed = remove_files(folder, [&](const std::string& name) {
    return is_ours(name) || is_ours(target_of_temporary(name));
  });
  if (std::error_code not_empty; removed && !fs::is_symlink(folder, not_empty)) {
    fs::remove(folder, not_empty);
  }
  return removed;
}

bool is_report_name(const std::string& name) {
  const fs::path path = name;
  const bool is_chart = (path.extension() == ".svg" || path.extension() == ".png") &&
                        std::ranges::count(kChartNames, path.stem().string()) > 0;
  return is_chart || std::ranges::count(kFinalReports, name) > 0 || name == "results.json" ||
         name == "journal.jsonl" || name == "junit.xml" || name == "job_summary.md";
}

/// Images are images/WORKLOAD/BACKEND-N.png, and traces are traces/WORKLOAD.BACKEND.json and .md.
void remove_images_and_traces(const fs::path& folder, const std::vector<const CellResult*>& cells) {
  std::set<std::string> traces;
  std::map<std::string, std::set<std::string>> images;
  for (const CellResult* cell : cells) {
    const std::string workload = file_name_for(cell->workload);
    const std::string backend = file_name_for(cell->backend);
    traces.insert(
        {fmt::format("{}.{}.json", workload, backend), fmt::format("{}.{}.md", workload, backend)});
    images[workload].insert(backend);
  }
  remove_cell_files(folder / "traces",
                    [&](const std::string& name) { return traces.contains(name); });
  bool removed = false;
  for (const auto& workload : images) {
    const auto is_image = [&](const std::string& name) {
      const std::string stem = fs::path(name).stem().string();
      const std::size_t dash = stem.rfind('-');
      return name.ends_with(".png") && dash != std::string::npos &&
             workload.second.contains(stem.substr(0, dash)) &&
             parse_integer(stem.substr(dash + 1)).has_value();
    };
    removed = remove_cell_files(folder / "images" / workload.first, is_image) || removed;
  }
  if (std::error_code not_empty; removed && !fs::is_symlink(folder / "images", not_empty)) {
    fs::remove(folder / "images", not_empty);
  }
}

/// The cells of `earlier` that `results` has not taken over, by resuming or merging it.
std::vector<const CellResult*> replaced_cells(const Results& earlier, const Results& results) {
  const std::string run = results.environment.get("run_id", "");
  const bool resumed = !run.empty() && run == earlier.environment.get("run_id", "");
  std::map<std::pair<std::string_view, std::string_view>, const CellResult*> current;
  for (const CellResult& cell : results.cells) {
    current[{cell.workload, cell.backend}] = &cell;
  }
  std::vector<const CellResult*> replaced;
  for (const CellResult& cell : earlier.cells) {
    const auto found = current.find({cell.workload, cell.backend});
    const bool kept = found != current.end() && found->second->status != Status::pending &&
                      (resumed || (found->second->status == cell.status &&
                                   found->second->samples_s == cell.samples_s));
    if (!kept) {
      replaced.push_back(&cell);
    }
  }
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
    return std::nullopt;  // with no list of its cells, nothing there is known to be ours
  }
}

void remove_earlier_run(const fs::path& folder, const Results& results) {
  remove_files(folder,
               [](const std::string& name) { return is_report_name(target_of_temporary(name)); });
  const std::optional<Results> earlier = earlier_results(folder);
  if (!earlier) {
    remove_golden_reports(folder);
    return;
  }
  const std::vector<const CellResult*> replaced = replaced_cells(*earlier, results);
  if (replaced.empty() && std::ranges::equal(earlier->cells, results.cells, {}, &CellResult::status,
                                             &CellResult::status)) {
    return;  // the same run is being reported again
  }
  remove_golden_reports(folder);
  remove_images_and_traces(folder, replaced);
  remove_files(folder,
               [](const std::string& name) { return std::ranges::count(kFinalReports, name) > 0; });
  for (const char* name : kChartNames) {
    remove_chart(folder, name);
  }
}

class FolderClaim final : public Reporter {
 public:
  explicit FolderClaim(fs::path folder)
      : folder_(std::move(folder)), lock_(lock_output_folder(folder_)) {}

  void begin(const Results& results) override { clear_once(results); }
  void end(const Results& results) override { clear_once(results); }

 private:
  void clear_once(const Results& results) {
    if (!std::exchange(cleared_, true)) {
      remove_earlier_run(folder_, results);
    }
  }

  fs::path folder_;
  Descriptor lock_;
  bool cleared_ = false;
};

}  // namespace

void remove_run(const fs::path& folder) {
  if (!earlier_results(folder)) {
    return;
  }
  remove_earlier_run(folder, Results());
  remove_cell_files(folder, [](const std::string& name) {
    return name == "results.json" || name == "journal.jsonl" || name == "worker.log";
  });
}

}  // namespace detail

std::shared_ptr<Reporter> claim_folder(const std::filesystem::path& folder) {
  return std::make_shared<detail::FolderClaim>(folder.empty() ? "." : folder);
}

}  // namespace torchlap
