#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "core/files.hpp"
#include "torchlap/report/reporter.hpp"

namespace torchlap::detail {

/// Makes the folder, and locks it while the descriptor is open. Throws InputError.
Descriptor lock_output_folder(const fs::path& folder);

/// Throws InputError if a report that every run writes would replace a file that torchlap did not
/// write.
void require_reports_replaceable(const fs::path& folder);

/// What `claim_folder` makes.
class FolderClaim final : public Reporter {
 public:
  using Say = std::function<void(const Results&, const std::string& line)>;

  /// `say` tells the user where a stopped run was moved.
  FolderClaim(const fs::path& folder, const std::vector<fs::path>& inputs, Say say);

  /// Throws InputError if a chart, image or trace of these cells would replace a file that torchlap
  /// did not write.
  void require_room_for(const Results& planned) const;
  /// Whether the folder holds a run that `--resume` could continue.
  bool holds_stopped_run() const;

  void begin(const Results& results) override;
  void end(const Results& results) override;

 private:
  void clear_once(const Results& results);

  fs::path folder_;
  Descriptor lock_;
  Say say_;
  std::optional<Results> earlier_;
  bool was_stale_;
  bool cleared_ = false;
};

/// For a run that could not start: keeps the folder's results from passing for that run's. It does
/// nothing to a folder that another run has locked.
void mark_failed_start(const fs::path& folder);

/// Removes all that a run left in the folder, and the folder if that empties it. A folder with no
/// results, or with a stopped run, is left alone.
void remove_run(const fs::path& folder);

}  // namespace torchlap::detail
