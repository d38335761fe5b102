#include "results/iree_golden.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/strings.hpp"
#include "core/unicode.hpp"

namespace torchlap::detail {
namespace {

struct IreeLimit {
  const char* key;
  const char* our_key;
  double min;
};

/// IREE's size is that of the compiled file, whose weights lie outside it.
constexpr std::array kIreeLimits{
    IreeLimit{"golden_time", "time_ms", 0}, IreeLimit{"golden_time_ms", "time_ms", 0},
    IreeLimit{"golden_time_tolerance_multiplier", "time_tolerance", 1},
    IreeLimit{"golden_dispatch", "dispatch_count", 0}, IreeLimit{"golden_size", "code_bytes", 0}};

/// Checks each limit. Other keys say how IREE runs the module, but a misspelt limit would turn a
/// check off.
std::set<std::string> iree_device_keys(const Json& document, const std::string& source) {
  std::set<std::string> devices;
  for (const auto& item : document.get_ref<const Json::object_t&>()) {
    const std::string& key = item.first;
    const auto* limit =
        std::ranges::find_if(kIreeLimits, [&](const IreeLimit& known) { return key == known.key; });
    if (limit == kIreeLimits.end()) {
      if (lowercase(key).starts_with("golden")) {
        throw InputError(
            fmt::format("{}: unknown key \"{}\"; IREE's limits are golden_time_ms, "
                        "golden_time_tolerance_multiplier, golden_dispatch and golden_size",
                        source, shorten(key, 60)));
      }
      continue;
    }
    if (!item.second.is_object()) {
      throw InputError(
          fmt::format("{}: \"{}\" must be an object with a number for each device", source, key));
    }
    for (const auto& [device, value] : item.second.get_ref<const Json::object_t&>()) {
      if (!value.is_null() && !(value.is_number() && value >= limit->min)) {
        throw InputError(fmt::format(R"({}: "{}" of "{}" is {}, but must be a number from {} up)",
                                     source, key, shorten(device, 60),
                                     shorten(dump_json(value), 60), limit->min));
      }
      devices.insert(device);
    }
  }
  return devices;
}

/// "NVIDIA A100-SXM4" gives " nvidia a100 sxm4 ", so that only whole words are found in it.
std::string spaced_words(std::string_view name) {
  std::string text = lowercase(name);
  std::ranges::replace_if(text, [](char c) { return c == '-' || c == '_'; }, ' ');
  return fmt::format(" {} ", join(words(text), " "));
}

/// The keys that fit best: the device's whole name, else some of its words, else its type.
std::vector<std::string> keys_naming_device(const std::set<std::string>& keys,
                                            const Results& results) {
  const std::string name = spaced_words(results.environment.get("device_name", ""));
  const std::string type = spaced_words(split(results.environment.get("device", ""), ':').front());
  std::array<std::vector<std::string>, 3> by_fit;
  for (const std::string& key : keys) {
    const std::string spaced = spaced_words(key);
    if (spaced == name) {
      by_fit[0].push_back(key);
    } else if (spaced == type) {
      by_fit[2].push_back(key);
    } else if (name.find(spaced) != std::string::npos) {
      by_fit[1].push_back(key);
    }
  }
  const auto* best = std::ranges::find_if(by_fit, [](const auto& fit) { return !fit.empty(); });
  return best == by_fit.end() ? std::vector<std::string>() : *best;
}

std::string choose_device_key(const std::set<std::string>& keys, const Results& results,
                              const std::string& given, const std::string& source) {
  const std::string all = shorten(printable(fmt::format("{}", fmt::join(keys, ", "))), 400);
  if (!given.empty()) {
    if (!keys.contains(given)) {
      throw InputError(fmt::format("{} has no goldens under '{}', only under: {}", source,
                                   printable(given), all));
    }
    return given;
  }
  const std::vector<std::string> fitting = keys_naming_device(keys, results);
  if (fitting.size() != 1) {
    throw InputError(fmt::format(
        "{}: {} key names the device '{}'; choose one with --device-key from: {}", source,
        fitting.empty() ? "no" : "more than one",
        printable(results.environment.get("device_name", results.environment.get("device", ""))),
        all));
  }
  return fitting.front();
}

const CellResult& only_cell(const Results& results, const std::string& source) {
  const auto ran = [](const CellResult& cell) { return cell.status != Status::skipped; };
  if (const auto count = std::ranges::count_if(results.cells, ran); count != 1) {
    throw InputError(
        fmt::format("{} is in IREE's form, which holds the goldens of one workload on one "
                    "backend, and the results have {} cells that ran",
                    source, count));
  }
  return *std::ranges::find_if(results.cells, ran);
}

}  // namespace

bool is_iree_golden(const Json& document) {
  return !document.contains("format") &&
         std::ranges::any_of(kIreeLimits,
                             [&](const IreeLimit& limit) { return document.contains(limit.key); });
}

Json iree_golden_entry(const Json& document, const Results& results, const std::string& device_key,
                       const std::string& source) {
  const std::string key =
      choose_device_key(iree_device_keys(document, source), results, device_key, source);
  const CellResult& cell = only_cell(results, source);
  Json entry{{"workload", valid_utf8(cell.workload)},
             {"backend", valid_utf8(cell.backend)},
             {"statistic", "mean"}};
  for (const IreeLimit& limit : kIreeLimits) {
    if (const Json value = document.value(limit.key, Json::object()).value(key, Json());
        !value.is_null()) {
      entry[limit.our_key] = value;
    }
  }
  return entry;
}

}  // namespace torchlap::detail
