#include "report/history/history_csv.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "core/strings.hpp"
#include "report/csv.hpp"

namespace torchlap::detail {
namespace {

constexpr std::size_t kMaxHistoryColumns = 1000;

/// In order of first appearance, so that more runs only add to the end.
std::vector<std::string> record_keys(const Json& runs) {
  std::vector<std::string> keys;
  std::unordered_set<std::string> seen;
  for (const Json& run : runs) {
    for (const auto& [key, value] : run.get_ref<const Json::object_t&>()) {
      if (seen.insert(key).second) {
        keys.push_back(key);
      }
    }
  }
  if (keys.size() > kMaxHistoryColumns) {
    throw InputError(
        fmt::format("the history's records have {} keys, and the limit for its CSV is {}",
                    keys.size(), kMaxHistoryColumns));
  }
  return keys;
}

std::string field_for(const Json& run, const std::string& key) {
  const auto value = run.find(key);
  if (value == run.end() || value->is_null()) {
    return "";
  }
  const std::string text = value->is_string() ? value->get<std::string>() : dump_json(*value);
  return value->is_number() ? text : csv_text(text);
}

}  // namespace

std::optional<std::string> export_history_csv(const Json& runs, std::string_view existing) {
  std::vector<std::string> keys = record_keys(runs);
  std::vector<std::string> fields;
  // An earlier export keeps its columns, though later records may have more keys.
  for (const std::string& key : keys) {
    fields.push_back(csv_text(key));
    if (existing.starts_with(join(fields, ",") + '\n')) {
      break;
    }
  }
  keys.resize(fields.size());
  std::string text = join(fields, ",") + '\n';
  // Another tool's table of the same records has no ids.
  if (!existing.empty() && (!existing.starts_with(text) || std::ranges::count(keys, "id") == 0)) {
    return std::nullopt;
  }
  for (const Json& run : runs) {
    std::ranges::transform(keys, fields.begin(),
                           [&](const std::string& key) { return field_for(run, key); });
    text.append(join(fields, ",")) += '\n';
  }
  return text.starts_with(existing) ? std::optional(std::move(text)) : std::nullopt;
}

}  // namespace torchlap::detail
