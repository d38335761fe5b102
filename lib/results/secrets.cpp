#include "results/secrets.hpp"

#include <fmt/format.h>

namespace torchlap::detail {
namespace {

void hide_in_each(std::vector<std::string>& texts, const Secrets& secrets) {
  for (std::string& text : texts) {
    text = secrets.hide(text);
  }
}

void hide_in_each(std::vector<Warning>& warnings, const Secrets& secrets) {
  for (Warning& warning : warnings) {
    warning = {secrets.hide(warning), secrets.hide(warning.kind)};
  }
}

}  // namespace

const std::string& HiddenNames::of(const std::string& stored) {
  const auto [entry, is_new] = names_.try_emplace(stored);
  if (is_new) {
    const std::string hidden = without_secrets(stored);
    const int use = hidden == stored ? 1 : ++uses_[hidden];
    entry->second = use > 1 ? fmt::format("{}#{}", hidden, use) : hidden;
  }
  return entry->second;
}

void hide_secrets(CellResult& cell, Secrets secrets) {
  secrets.add(cell.params);
  cell.params = secrets.hide(cell.params);
  cell.identity = secrets.hide(cell.identity);
  cell.reason = secrets.hide(cell.reason);
  hide_in_each(cell.warnings, secrets);
  // A secret could lie across the place where two texts part, so such an excerpt goes whole.
  std::erase_if(cell.excerpts, [&](const Excerpt& one) {
    const std::string texts = one.shared + one.baseline + "\n" + one.shared + one.own;
    return !one.is_image && secrets.hide(texts) != texts;
  });
  for (auto& [name, note] : cell.notes) {
    note = is_secret(name, note) ? std::string(kHiddenValue) : secrets.hide(note);
  }
}

void hide_secrets(Results& results, Secrets secrets) {
  secrets.add(results.environment);
  for (const CellResult& cell : results.cells) {
    secrets.add_settings(cell.backend, "+");
    secrets.add(cell.params);
  }
  results.environment = secrets.hide(results.environment);
  results.identity = secrets.hide(results.identity);
  hide_in_each(results.warnings, secrets);
  hide_in_each(results.errors, secrets);
  HiddenNames names;
  for (CellResult& cell : results.cells) {
    hide_secrets(cell, secrets);
    cell.backend = names.of(cell.backend);
    if (cell.explanation) {
      cell.explanation->baseline = names.of(cell.explanation->baseline);
    }
    if (cell.paired_calls) {
      cell.paired_calls->baseline = names.of(cell.paired_calls->baseline);
    }
  }
  for (Comparison& comparison : results.comparisons) {
    comparison.baseline = names.of(comparison.baseline);
    comparison.backend = names.of(comparison.backend);
    hide_in_each(comparison.warnings, secrets);
  }
}

}  // namespace torchlap::detail
