#include "report/own_files.hpp"

#include <fmt/format.h>

#include <cmath>
#include <pugixml.hpp>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"
#include "report/charts/drawing.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// Null unless the file is the results.json of some release.
SortedJson stored_results(const fs::path& file) {
  std::error_code absent;
  try {
    SortedJson document = fs::is_regular_file(file, absent) ? read_json<SortedJson>(file) : nullptr;
    return document.contains("format") && document.contains("study") && document.contains("cells")
               ? std::move(document)
               : nullptr;
  } catch (const InputError&) {
    return nullptr;
  }
}

/// Releases whose results have no key "shard" left no mark in Markdown reports and logs.
bool lies_beside_unmarked_run(const fs::path& file) {
  const SortedJson results = stored_results(file.parent_path() / "results.json");
  return !results.is_null() && !results.contains("shard");
}

std::string attribute_names(const pugi::xml_node& node) {
  std::vector<std::string> names;
  for (const pugi::xml_attribute& attribute : node.attributes()) {
    names.emplace_back(attribute.name());
  }
  return join(names, " ");
}

/// Other test runners' files have other attributes, such as a time.
bool is_own_junit(const fs::path& file) {
  pugi::xml_document document;
  document.load_file(file.c_str());
  const pugi::xml_node suites = document.child("testsuites");
  return attribute_names(suites) == "tests failures errors" &&
         attribute_names(suites.child("testsuite")) == "name tests failures errors";
}

/// A chart's PNG is the SVG of the same name, drawn at twice the size or as large as Cairo can.
bool is_own_png(const fs::path& file, std::string_view opening) {
  const fs::path svg = fs::path(file).replace_extension(".svg");
  pugi::xml_document document;
  if (opening.size() < 24 || !opening.starts_with("\x89PNG") || !is_own_file(svg) ||
      !document.load_file(svg.c_str())) {
    return false;
  }
  const auto pixels_at = [&](std::size_t offset) {
    double pixels = 0;
    for (const unsigned char byte : opening.substr(offset, 4)) {
      pixels = 256 * pixels + byte;
    }
    return pixels;
  };
  const double width = document.child("svg").attribute("width").as_double();
  const double height = document.child("svg").attribute("height").as_double();
  const double scale = png_scale(width, height);
  return std::abs(pixels_at(16) - scale * width) <= 2 &&
         std::abs(pixels_at(20) - scale * height) <= 2;
}

bool holds(const fs::path& file, std::string_view mark) {
  return first_bytes(file, std::min(fs::file_size(file), kMaxFileBytes)).find(mark) !=
         std::string::npos;
}

}  // namespace

bool is_own_file(const fs::path& file) {
  if (std::error_code absent; !fs::is_regular_file(file, absent)) {
    return false;
  }
  const std::string name = file.filename().string();
  const std::string opening = first_bytes(file, 256);
  if (name == "results.json") {
    return opening.starts_with("{\n \"format\": 1,\n \"study\": ") ||
           !stored_results(file).is_null();
  }
  if (name == "benchmark.json") {
    return opening.starts_with("{\n \"context\": {\n  \"torchlap\": ");
  }
  if (name == "journal.jsonl") {
    return opening.starts_with(R"({"format":)") && opening.find(R"("identity":)") < 20;
  }
  if (name == "results.csv") {
    return opening.starts_with("workload,backend,params,status,reason,samples,");
  }
  if (name == "report.html") {
    return opening.starts_with("<!DOCTYPE html>") && holds(file, ": torchlap report</title>");
  }
  if (name == "results.md") {
    return holds(file, kMarkdownMark) ||
           (opening.starts_with("## ") && lies_beside_unmarked_run(file));
  }
  if (name == "sweep.md") {
    return opening.starts_with("| Arguments ");
  }
  if (name == "job_summary.md") {
    return opening.starts_with("## Golden values of ");
  }
  if (name == "junit.xml") {
    return is_own_junit(file);
  }
  if (name.ends_with(".svg")) {
    return opening.starts_with(R"(<svg xmlns="http://www.w3.org/2000/svg" class="torchlap")");
  }
  if (name.ends_with(".png")) {
    return is_own_png(file, opening);
  }
  return holds(file, kLogMark) || (name.starts_with("worker") && lies_beside_unmarked_run(file));
}

void require_replaceable(const fs::path& file) {
  if (std::error_code absent;
      fs::is_regular_file(file, absent) && !fs::is_empty(file, absent) && !is_own_file(file)) {
    throw InputError(fmt::format(
        "{} would be replaced, and torchlap did not write it: move it, or choose another folder",
        file.string()));
  }
}

void claim_log(const fs::path& file) {
  require_replaceable(file);
  if (is_own_file(file) && !holds(file, kLogMark)) {
    append_file(file, fmt::format("\n{}", kLogMark));
  }
}

void remove_own_file(const fs::path& file) {
  if (std::error_code ignored; !fs::is_symlink(file, ignored) && is_own_file(file)) {
    fs::remove(file, ignored);
  }
}

}  // namespace torchlap::detail
