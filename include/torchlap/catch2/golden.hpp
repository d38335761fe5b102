#pragma once

#include <catch2/catch_tostring.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <filesystem>
#include <string>
#include <utility>

#include "torchlap/results/golden.hpp"

namespace torchlap {

/// `REQUIRE_THAT(study.run(), MeetsGolden("golden.json"))`: the gate of `check_golden`. A failure
/// lists every check that failed.
class MeetsGolden final : public Catch::Matchers::MatcherBase<Results> {
 public:
  /// The file is read at each match, and not here.
  explicit MeetsGolden(std::filesystem::path file, GoldenOptions options = {})
      : file_(std::move(file)), options_(std::move(options)) {}

  /// Whether `check_golden` passes. Throws InputError if the file cannot be read or is not a golden
  /// file.
  bool match(const Results& results) const override {
    report_ = check_golden(results, file_, options_);
    return report_.passed();
  }

  /// For Catch2's message: the file, and a line for each check that failed in the last match.
  std::string describe() const override {
    std::string text = "meets the golden values in " + file_.string();
    for (const std::string& failure : report_.failures()) {
      text += '\n';
      text += failure;
    }
    return text;
  }

 private:
  std::filesystem::path file_;
  GoldenOptions options_;
  mutable GoldenReport report_;
};

}  // namespace torchlap

/// Lets a failed match say which study it tested.
template <>
struct Catch::StringMaker<torchlap::Results> {
  /// "the study NAME".
  static std::string convert(const torchlap::Results& results) {
    return "the study " + results.study;
  }
};
