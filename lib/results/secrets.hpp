#pragma once

#include <map>
#include <set>
#include <string>

#include "core/secrets.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// Hides these secrets, and those of the cell's own parameters, in all of a cell but its name.
void hide_secrets(CellResult& cell, Secrets secrets);
/// Hides these secrets, and those of the study's own settings, everywhere: in backends' names too.
void hide_secrets(Results& results, Secrets secrets);

/// Gives stored backends the names that a study gives them now: without their secrets, and
/// numbered where they differ in nothing else.
class HiddenNames {
 public:
  const std::string& of(const std::string& stored);

 private:
  std::map<std::string, std::string> names_;
  std::map<std::string, int> uses_;
};

}  // namespace torchlap::detail
