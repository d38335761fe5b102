#include "run/axes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {

void require_valid_axis(const StudyAxis& axis) {
  if (axis.name.empty() || axis.name.find_first_of(" =") != std::string::npos ||
      printable(axis.name) != axis.name) {
    throw InputError(fmt::format("'{}' is not the name of a parameter, which an axis must have",
                                 printable(axis.name)));
  }
  if (axis.values.empty()) {
    throw InputError(fmt::format("the axis '{}' has no value", axis.name));
  }
  std::set<std::string> seen;
  for (const Params::Value& value : axis.values) {
    const std::string text = Params::to_string(value);
    if (text.empty()) {
      throw InputError(fmt::format("the axis '{}' has an empty value", axis.name));
    }
    if (!seen.insert(text).second) {
      throw InputError(
          fmt::format("the axis '{}' has the value '{}' twice", axis.name, printable(text)));
    }
  }
}

StudyAxis parse_axis(const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) {
    throw InputError(fmt::format(
        "--axis is '{}', but must be a name and its values, as in batch=1,2,4", printable(text)));
  }
  StudyAxis axis{.name = std::string(trim(std::string_view(text).substr(0, equals)))};
  for (const std::string& part : split(text.substr(equals + 1), ',')) {
    std::string value(trim(part));
    if (const auto number = parse_integer(value); number && std::to_string(*number) == value) {
      axis.values.emplace_back(*number);
    } else {
      axis.values.emplace_back(std::move(value));
    }
  }
  require_valid_axis(axis);
  return axis;
}

std::vector<Workload> at_each_point(std::vector<Workload> workloads,
                                    const std::vector<StudyAxis>& axes) {
  constexpr std::size_t kMaxPoints = 100'000;
  for (const StudyAxis& axis : axes) {
    if (workloads.size() * axis.values.size() > kMaxPoints) {
      throw InputError(fmt::format("the axes make more than {} workloads", kMaxPoints));
    }
    std::vector<Workload> points;
    points.reserve(workloads.size() * axis.values.size());
    for (const Workload& workload : workloads) {
      for (const Params::Value& value : axis.values) {
        Workload& added = points.emplace_back(workload);
        added.params.set(axis.name, value);
        added.point.set(axis.name, value);
      }
    }
    workloads = std::move(points);
  }
  return workloads;
}

std::string name_at(const std::string& name, const Params& point) {
  if (point.empty()) {
    return name;
  }
  std::vector<std::string> parts = split(name, ' ');
  for (const auto& [axis, value] : point.items()) {
    const std::string start = axis + "=";
    const auto own = std::ranges::find_if(
        parts, [&](const std::string& part) { return part.starts_with(start); });
    std::string& word = own == parts.end() ? parts.emplace_back() : *own;
    word = start + Params::to_string(value);
  }
  return valid_utf8(trim(join(parts, " ")));
}

}  // namespace torchlap::detail
