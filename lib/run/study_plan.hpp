#pragma once

#include "schedule/runner.hpp"
#include "torchlap/run/study.hpp"

namespace torchlap::detail {

/// A round takes milliseconds at least, and each is kept.
inline constexpr std::int64_t kMaxStudyRounds = 10'000'000;

/// A study with its names resolved and its defaults filled in.
struct ResolvedStudy : StudyParts {
  /// Throws InputError for a study that cannot run.
  explicit ResolvedStudy(StudyParts parts);

  /// The chosen backend of this name, or null.
  const Backend* find_backend(const std::string& name) const;
  /// The same, but throws InputError.
  const Backend& backend_named(const std::string& name) const;
  Plan plan() const;
  /// Whether a backend or an axis sets this parameter.
  bool varies(const std::string& param) const;

  std::vector<Backend> chosen;
};

}  // namespace torchlap::detail
