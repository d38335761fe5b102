#include "schedule/differences.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "results/statistics.hpp"
#include "schedule/breakdown.hpp"

namespace torchlap::detail {
namespace {

/// A smaller share of the run is not named.
constexpr double kLeastExtra = 0.0025;
/// The rows that share the error rate. Noise alone takes only a large row past that least share,
/// and a run has about this many large rows at most.
constexpr double kLargeRows = 20;
constexpr std::size_t kMaxDifferences = 24;
constexpr std::size_t kMaxOperatorsOfALayer = 4;

/// A value for each round.
using Rounds = std::vector<double>;

/// The seconds of the baseline and of the backend.
struct BothSides {
  std::array<Rounds, 2> seconds;

  void add(const BothSides& other) {
    for (std::size_t side = 0; side < 2; ++side) {
      seconds[side].resize(other.seconds[side].size());
      std::ranges::transform(seconds[side], other.seconds[side], seconds[side].begin(),
                             std::plus());
    }
  }
};

/// One layer, or several.
struct LayerTimes {
  BothSides whole;
  std::map<std::string, BothSides> operators;
  /// The baseline's own.
  std::vector<const WatchedTime*> entries;

  void add(const LayerTimes& other) {
    whole.add(other.whole);
    for (const auto& [name, times] : other.operators) {
      operators[name].add(times);
    }
    std::ranges::copy(other.entries, std::back_inserter(entries));
  }
};

using Sides = std::array<std::span<const WatchedRun>, 2>;

/// For each layer, the row that it is compared in: its own, or where only one side calls it, that
/// of the nearest layer round it that both call.
std::map<std::string, std::string> rows_in_common(Sides sides) {
  std::array<std::map<std::string, std::string>, 2> parents;
  std::array<bool, 2> has_layers{};
  for (std::size_t side = 0; side < 2; ++side) {
    for (const WatchedRun& run : sides[side]) {
      for (const WatchedTime& time : run) {
        parents[side].try_emplace(time.layer, time.parent);
        has_layers[side] = has_layers[side] || !time.parent.empty();
      }
    }
  }
  std::map<std::string, std::string> rows;
  for (std::size_t side = 0; side < 2; ++side) {
    for (const auto& [layer, parent] : parents[side]) {
      std::string row = layer;
      // Layers may call each other, so the steps are counted.
      for (std::size_t steps = parents[side].size(); steps > 0 && !parents[1 - side].contains(row);
           --steps) {
        const auto outer = parents[side].find(row);
        if (outer == parents[side].end() || outer->second.empty()) {
          break;
        }
        row = outer->second;
      }
      rows[layer] = has_layers[0] == has_layers[1] ? row : "(the whole run)";
    }
  }
  return rows;
}

std::map<std::string, LayerTimes> times_by_layer(Sides sides) {
  const std::map<std::string, std::string> rows = rows_in_common(sides);
  const Rounds zeros(sides[0].size());
  std::map<std::string, LayerTimes> layers;
  for (std::size_t side = 0; side < 2; ++side) {
    for (std::size_t round = 0; round < zeros.size(); ++round) {
      for (const WatchedTime& time : sides[side][round]) {
        LayerTimes& layer =
            layers.try_emplace(rows.at(time.layer), LayerTimes{{{zeros, zeros}}}).first->second;
        layer.whole.seconds[side][round] += time.seconds;
        layer.operators.try_emplace(time.name, BothSides{{zeros, zeros}})
            .first->second.seconds[side][round] += time.seconds;
        if (side == 0 && rows.at(time.layer) == time.layer) {
          layer.entries.push_back(&time);
        }
      }
    }
  }
  return layers;
}

/// Compares two sides at one speed of the machine.
class Comparer {
 public:
  Comparer(const std::map<std::string, LayerTimes>& layers, double allowance) {
    BothSides runs;
    for (const auto& [path, layer] : layers) {
      runs.add(layer.whole);
    }
    whole_ = runs.seconds[0];
    Rounds changes(whole_.size());
    for (std::size_t round = 0; round < changes.size(); ++round) {
      changes[round] = usual_change(layers, round);
    }
    // What most layers share is the machine's doing, unless it comes round after round.
    constexpr double kCaution = 5;
    const Estimate shared = steady_mean(changes, kCaution);
    const bool is_real = shared.low > 0 || shared.high < 0;
    doubt_ = std::hypot(allowance, is_real ? steady_mean(changes, 1).half_width() : 0);
    for (const double change : changes) {
      scales_.push_back(std::exp((is_real ? shared.centre : 0) - change));
    }
  }

  /// As a share of the baseline's run.
  Estimate extra(const BothSides& times) const {
    Rounds extras(whole_.size());
    Rounds shares(whole_.size());
    for (std::size_t round = 0; round < extras.size(); ++round) {
      const double whole = std::max(whole_[round], 1e-12);
      shares[round] = scales_[round] * times.seconds[1][round] / whole;
      extras[round] = shares[round] - times.seconds[0][round] / whole;
    }
    const Estimate found = steady_mean(std::move(extras), kLargeRows);
    const double half_width = std::hypot(found.half_width(), doubt_ * mean(shares));
    return {found.centre, found.centre - half_width, found.centre + half_width};
  }

 private:
  /// The median of ln(the backend's time / the baseline's) over the layers. A layer counts by the
  /// root of its time, so that neither one large layer nor many tiny ones decide.
  static double usual_change(const std::map<std::string, LayerTimes>& layers, std::size_t round) {
    constexpr std::size_t kEnoughLayers = 5;
    std::vector<std::pair<double, double>> changes;
    double weight = 0;
    for (const auto& [path, layer] : layers) {
      const double theirs = layer.whole.seconds[0][round];
      if (const double ours = layer.whole.seconds[1][round]; ours > 0 && theirs > 0) {
        weight +=
            changes.emplace_back(std::log(ours / theirs), std::sqrt(std::min(ours, theirs))).second;
      }
    }
    std::ranges::sort(changes);
    double passed = 0;
    const auto middle = std::ranges::find_if(
        changes, [&](const auto& change) { return 2 * (passed += change.second) >= weight; });
    return changes.size() < kEnoughLayers ? 0 : middle->first;
  }

  Rounds whole_;
  /// What brings the backend's run of each round to the speed of the baseline's.
  Rounds scales_;
  /// What is not known of any row's time, as a share of that.
  double doubt_ = 0;
};

bool is_worth_naming(const Estimate& extra) {
  return std::abs(extra.centre) >= kLeastExtra && (extra.low > 0 || extra.high < 0);
}

template <class Item>
void keep_largest(std::vector<Item>& items, std::size_t count) {
  std::ranges::stable_sort(items, std::greater(),
                           [](const Item& item) { return std::abs(item.extra); });
  items.resize(std::min(items.size(), count));
}

LayerDifference difference_in(const std::string& path, const LayerTimes& layer,
                              const Comparer& comparer) {
  const Estimate extra = comparer.extra(layer.whole);
  LayerDifference difference{path, extra.centre, {extra.low, extra.high}, main_kind(layer.entries)};
  for (const auto& [name, times] : layer.operators) {
    const auto never_ran = [&times = times](std::size_t side) {
      return std::ranges::max(times.seconds[side]) == 0;
    };
    if (const Estimate own = comparer.extra(times);
        std::abs(own.centre) >= std::abs(extra.centre) / 20) {
      difference.operators.push_back({name,
                                      own.centre,
                                      {own.low, own.high},
                                      name.empty()   ? ""
                                      : never_ran(0) ? "backend"
                                      : never_ran(1) ? "baseline"
                                                     : ""});
    }
  }
  keep_largest(difference.operators, kMaxOperatorsOfALayer);
  return difference;
}

}  // namespace

std::vector<LayerDifference> differences_of(std::span<const WatchedRun> baseline,
                                            std::span<const WatchedRun> backend, double allowance) {
  const std::size_t rounds = std::min(baseline.size(), backend.size());
  if (rounds < 2) {
    return {};
  }
  const auto layers = times_by_layer({baseline.first(rounds), backend.first(rounds)});
  const Comparer comparer(layers, allowance);
  std::map<std::string, std::map<std::string, Estimate>> alike;
  for (const auto& [path, layer] : layers) {
    alike[like_layers_of(path)][path] = comparer.extra(layer.whole);
  }
  std::map<std::string, LayerTimes> rows;
  for (const auto& [pattern, extras] : alike) {
    std::vector<double> sizes;
    for (const auto& [path, extra] : extras) {
      sizes.push_back(std::abs(extra.centre));
    }
    std::ranges::sort(sizes);
    const double usual = sizes[(sizes.size() - 1) / 2];
    for (const auto& [path, extra] : extras) {
      const bool stands_out = is_worth_naming(extra) && std::abs(extra.centre) > 3 * usual;
      rows[stands_out || extras.size() == 1 ? path : pattern].add(layers.at(path));
    }
  }
  std::vector<LayerDifference> differences;
  for (const auto& [path, layer] : rows) {
    if (is_worth_naming(comparer.extra(layer.whole))) {
      differences.push_back(difference_in(path, layer, comparer));
    }
  }
  keep_largest(differences, kMaxDifferences);
  return differences;
}

}  // namespace torchlap::detail
