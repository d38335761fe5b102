#include "results/golden_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/files.hpp"
#include "core/unicode.hpp"
#include "results/fingerprints.hpp"
#include "results/iree_golden.hpp"
#include "results/secrets.hpp"

namespace torchlap::detail {
namespace {

bool is_golden_limit(std::string_view key) {
  return key == "time_ms" || key == "error" ||
         std::ranges::find(kGoldenCounts, key) != kGoldenCounts.end();
}

/// What the value must be, or nothing if it is that.
std::string_view golden_value_fault(const std::string& key, const Json& value) {
  if (key == "workload" || key == "backend" || key == "note" || key == "outputs_from") {
    return value.is_string() ? "" : "text";
  }
  if (key == "identity") {
    return value.is_object() ? "" : "an object";
  }
  if (key == "outputs") {
    return value.is_object() || value.is_null() ? "" : "an object, or null";
  }
  if (key == "statistic") {
    return value == "median" || value == "mean" ? "" : R"("median" or "mean")";
  }
  if (key == "time_tolerance" || key == "memory_tolerance") {
    return value.is_number() && value >= 1 ? "" : "a multiplier of at least 1, such as 1.1";
  }
  return value.is_null() || (value.is_number() && value >= 0)
             ? ""
             : "a number that is not negative, or null";
}

/// A misspelt key would turn a check off in silence, so no unknown key is passed over.
void require_golden_entry(const Json& entry, const std::string& place) {
  constexpr auto kOtherKeys = std::to_array<std::string_view>(
      {"workload", "backend", "statistic", "time_tolerance", "memory_tolerance", "note", "identity",
       "mean_over_median", "outputs", "outputs_from"});
  if (!entry.is_object()) {
    throw InputError(place + " must be an object");
  }
  for (const auto& [key, value] : entry.get_ref<const Json::object_t&>()) {
    if (!is_golden_limit(key) && std::ranges::find(kOtherKeys, key) == kOtherKeys.end()) {
      throw InputError(fmt::format("{}: unknown key \"{}\"; the keys are {}, time_ms, error, {}",
                                   place, shorten(key, 60), fmt::join(kOtherKeys, ", "),
                                   fmt::join(kGoldenCounts, ", ")));
    }
    if (const std::string_view expected = golden_value_fault(key, value); !expected.empty()) {
      throw InputError(fmt::format("{}: \"{}\" is {}, but must be {}", place, key,
                                   shorten(dump_json(value), 60), expected));
    }
  }
  if (!entry.contains("workload") || !entry.contains("backend")) {
    throw InputError(place + R"( needs a "workload" and a "backend")");
  }
  if (entry.value("outputs", Json()).is_object()) {
    reading_json(place + ": outputs", [&] { return fingerprints_from_json(entry["outputs"]); });
  }
}

void require_golden_entries(const Json& entries, const std::string& place) {
  if (!entries.is_array()) {
    throw InputError(place + " must be a list of entries");
  }
  std::set<std::pair<std::string, std::string>> seen;
  for (const Json& entry : entries) {
    const std::string own = fmt::format("{}, entry {}", place, seen.size() + 1);
    require_golden_entry(entry, own);
    if (!seen.emplace(entry["workload"].get<std::string>(), entry["backend"].get<std::string>())
             .second) {
      throw InputError(fmt::format("{}: backend {} appears twice on workload {}", own,
                                   dump_json(entry["backend"]), dump_json(entry["workload"])));
    }
  }
}

/// Earlier releases stored secrets. Without them an entry matches today's results, and an update
/// takes them out of the file.
void hide_stored_secrets(Json& entries) {
  HiddenNames names;
  for (Json& entry : entries) {
    entry["backend"] = names.of(entry["backend"]);
    if (!entry.contains("identity")) {
      continue;
    }
    for (auto& [name, value] : entry["identity"].get_ref<Json::object_t&>()) {
      if (value.is_string() && is_secret(name, value.get<std::string>())) {
        value = kHiddenValue;
      }
    }
  }
}

/// A parser keeps the last of two equal keys, such as a bad merge leaves, and drops the other.
void require_unique_keys(const std::string& text, const std::string& source) {
  std::vector<std::set<std::string>> open;
  std::ignore =
      Json::parse(text, [&](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
        if (event == Json::parse_event_t::object_start) {
          open.emplace_back();
        } else if (event == Json::parse_event_t::object_end) {
          open.pop_back();
          return false;  // nothing need be kept
        } else if (event == Json::parse_event_t::key &&
                   !open.back().insert(parsed.get<std::string>()).second) {
          throw InputError(fmt::format("{}: the key {} appears twice in one object", source,
                                       shorten(dump_json(parsed), 100)));
        }
        return true;
      });
}

}  // namespace

Json read_golden_file(const std::filesystem::path& path,
                      const std::function<Json(const Json&)>& devices_from_iree) {
  const std::string source = path.string();
  const std::string text = read_text(path);
  Json document = parse_json(text, source);
  if (is_iree_golden(document)) {
    if (!devices_from_iree) {
      throw InputError(source + " is in IREE's form, which torchlap checks but does not update");
    }
    require_unique_keys(text, source);
    return {{"format", kGoldenFormat}, {"devices", devices_from_iree(document)}};
  }
  require_format(document, kGoldenFormat, source, "golden");
  if (!document.contains("devices") || !document["devices"].is_object()) {
    throw InputError(source +
                     ": not a golden file: it needs \"devices\", an object with a list of entries "
                     "for each device");
  }
  require_unique_keys(text, source);
  for (const auto& [key, value] : document.get_ref<const Json::object_t&>()) {
    if (key != "format" && key != "devices" && key != "note") {
      throw InputError(fmt::format("{}: unknown key \"{}\"; the keys are format, devices, note",
                                   source, shorten(key, 60)));
    }
  }
  for (const auto& [device, entries] : document["devices"].get_ref<const Json::object_t&>()) {
    require_golden_entries(entries, fmt::format("{}: device \"{}\"", source, device));
  }
  for (Json& entries : document["devices"]) {
    hide_stored_secrets(entries);
  }
  return document;
}

}  // namespace torchlap::detail
