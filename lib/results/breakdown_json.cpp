#include "results/breakdown_json.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// Each of these is stored only if it is set.
constexpr std::array<std::pair<const char*, std::optional<double> BreakdownRow::*>, 3> kRowFigures{
    {{"host_share", &BreakdownRow::host_share},
     {"idle_share", &BreakdownRow::idle_share},
     {"roofline_share", &BreakdownRow::roofline_share}}};

double number_at(const Json& object, const char* key, double least, double most) {
  const double value = object.at(key);
  if (value < least || value > most) {
    throw InputError(fmt::format("\"{}\" must be from {:g} to {:g}", key, least, most));
  }
  return value;
}

double share_in(const Json& object) { return number_at(object, "share", 0, 1.001); }
double calls_in(const Json& object) { return number_at(object, "calls", 0, 1e15); }
double extra_in(const Json& object) { return number_at(object, "extra", -1e15, 1e15); }

}  // namespace

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

std::optional<double> unless_null(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<double>());
}

Json to_json(const Interval& interval) {
  return Json::array({or_null(interval.low), or_null(interval.high)});
}

Interval interval_from_json(const Json& ends) {
  return {unless_null(ends.at(0)), unless_null(ends.at(1))};
}

Json to_json(const std::vector<BreakdownRow>& rows) {
  Json array = Json::array();
  for (const BreakdownRow& row : rows) {
    Json& object = array.emplace_back(Json{{"layer", row.layer},
                                           {"calls", row.calls},
                                           {"share", row.share},
                                           {"kind", row.kind},
                                           {"operators", Json::array()}});
    for (const OperatorShare& one : row.operators) {
      object["operators"].push_back(
          {{"name", one.name}, {"calls", one.calls}, {"share", one.share}});
    }
    for (const auto& [key, figure] : kRowFigures) {
      if (const std::optional<double>& value = row.*figure) {
        object[key] = *value;
      }
    }
  }
  return array;
}

std::vector<BreakdownRow> breakdown_from_json(const Json& array) {
  std::vector<BreakdownRow> rows;
  for (const Json& object : array.get_ref<const Json::array_t&>()) {
    BreakdownRow& row = rows.emplace_back(
        BreakdownRow{object.at("layer"), calls_in(object), share_in(object), object.at("kind")});
    for (const Json& one : object.at("operators").get_ref<const Json::array_t&>()) {
      row.operators.push_back({one.at("name"), calls_in(one), share_in(one)});
    }
    for (const auto& [key, figure] : kRowFigures) {
      row.*figure = unless_null(object.value(key, Json()));
    }
  }
  return rows;
}

Json to_json(const std::vector<LayerDifference>& differences) {
  Json array = Json::array();
  for (const LayerDifference& difference : differences) {
    Json& object = array.emplace_back(Json{{"layer", difference.layer},
                                           {"extra", difference.extra},
                                           {"interval", to_json(difference.interval)},
                                           {"kind", difference.kind},
                                           {"operators", Json::array()}});
    for (const OperatorDifference& one : difference.operators) {
      object["operators"].push_back({{"name", one.name},
                                     {"extra", one.extra},
                                     {"interval", to_json(one.interval)},
                                     {"only_in", one.only_in}});
    }
  }
  return array;
}

std::vector<LayerDifference> differences_from_json(const Json& array) {
  std::vector<LayerDifference> differences;
  for (const Json& object : array.get_ref<const Json::array_t&>()) {
    LayerDifference& difference = differences.emplace_back(
        LayerDifference{object.at("layer"), extra_in(object),
                        interval_from_json(object.at("interval")), object.at("kind")});
    for (const Json& one : object.at("operators").get_ref<const Json::array_t&>()) {
      difference.operators.push_back({one.at("name"), extra_in(one),
                                      interval_from_json(one.at("interval")), one.at("only_in")});
    }
  }
  return differences;
}

}  // namespace torchlap::detail
