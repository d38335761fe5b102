#include "report/explanations_html.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include <fmt/ranges.h>
#include "core/strings.hpp"
#include "report/explanations.hpp"
#include "report/xml.hpp"
#include "results/breakdown_names.hpp"

namespace torchlap::detail {

const char* const kExplanationStyle =
    R"(.flame { max-width: 1100px; margin: 8px 0; font-size: 12px }
.flame div { overflow: hidden; flex: none }
.flame .inside { display: flex }
.flame span { display: block; margin: 0 1px 1px 0; padding: 2px 4px; background: #dbe4ea;
              white-space: nowrap; overflow: hidden; text-overflow: ellipsis }
.flame .linear { background: #a6d1ea }
.flame .attention { background: #f5cf85 }
.flame .convolutions { background: #9fdcc8 }
.bars td:first-child { white-space: normal; min-width: 160px }
.bars .sub td:first-child { padding-left: 28px }
.bars .sub { color: #59636e; font-size: 13px }
.bars .sub td { border-color: #f2f4f6 }
.track { position: relative; width: 260px; height: 14px }
.track i { position: absolute; top: 1px; height: 12px; min-width: 1px; background: #0072b2 }
.track .loses { background: #d55e00 }
.track .span { top: 6px; height: 2px; background: #1f2328 }
.track .zero { top: -5px; height: 24px; background: #8c959f }
.sub .track i { opacity: 0.5 }
)";

namespace {

constexpr std::size_t kMaxWorkloads = 8;
constexpr std::size_t kShownRows = 8;

/// A name in the paths of a breakdown, with the share of all the rows below it.
struct Flame {
  std::string name;
  double share = 0;
  std::string kind{};
  std::vector<Flame> inside{};
};

Flame flame_of(const std::vector<BreakdownRow>& rows) {
  constexpr std::size_t kMaxDepth = 12;
  Flame root{"the run", 1};
  for (const BreakdownRow& row : rows) {
    Flame* node = &root;
    // Only a layer's path has no space.
    const bool is_path = row.layer.find(' ') == std::string::npos;
    const std::vector<std::string> names = is_path ? split(row.layer, '.') : std::vector{row.layer};
    for (const std::string& name : names | std::views::take(kMaxDepth)) {
      const auto known = std::ranges::find(node->inside, name, &Flame::name);
      node = known != node->inside.end() ? &*known : &node->inside.emplace_back(Flame{name});
      node->share += row.share;
    }
    node->kind = row.kind;
  }
  return root;
}

std::string flame_html(const Flame& node, double of_parent) {
  constexpr double kLeastShown = 0.004;
  std::string inside;
  for (const Flame& one : node.inside) {
    inside += one.share >= kLeastShown ? flame_html(one, one.share / node.share) : "";
  }
  const std::map<std::string, std::string> classes{
      {kLinearKind, "linear"}, {kAttentionKind, "attention"}, {kConvolutionKind, "convolutions"}};
  const std::string label = fmt::format("{} {}", node.name, share_text(node.share));
  return fmt::format(
      R"(<div style="width:{:.2f}%"><span class="{}" title="{}">{}</span><div class="inside">{}</div></div>)",
      100 * of_parent, classes.contains(node.kind) ? classes.at(node.kind) : "",
      attribute_text(label), xml_text(label), inside);
}

/// Places a value from `least` to `most` on a track.
struct Track {
  double least = 0;
  double most = 1;

  std::string bar(const char* style, double from, double to) const {
    const auto place = [&](double value) {
      return 100 * std::clamp((value - least) / std::max(most - least, 1e-9), 0.0, 1.0);
    };
    return fmt::format(R"(<i class="{}" style="left:{:.1f}%;width:{:.1f}%"></i>)", style,
                       place(std::min(from, to)), std::abs(place(to) - place(from)));
  }
};

std::string bar_row(bool is_sub, const std::string& name, const std::string& figure,
                    const std::string& bars, const std::string& remark) {
  return fmt::format(
      "<tr{}><td>{}</td><td class=\"number\">{}</td><td><div class=\"track\">{}</div></td>"
      "<td class=\"quiet\">{}</td></tr>\n",
      is_sub ? " class=\"sub\"" : "", xml_text(name), figure, bars, xml_text(remark));
}

/// Each of `rows` is one or more table rows. Those past the first few are closed.
std::string bars_html(const std::vector<std::string>& rows) {
  const auto table = [](const auto& some) {
    return fmt::format("<div class=\"chart\"><table class=\"bars\">\n{}</table></div>\n",
                       fmt::join(some, ""));
  };
  std::string html = table(rows | std::views::take(kShownRows));
  if (rows.size() > kShownRows) {
    html += fmt::format("<details><summary>{} more</summary>\n{}</details>\n",
                        rows.size() - kShownRows, table(rows | std::views::drop(kShownRows)));
  }
  return html;
}

std::string row_remark(const BreakdownRow& row) {
  std::vector<std::string> facts;
  if (row.calls > 0) {
    facts.push_back(fmt::format("{:.0f} call{}", row.calls, row.calls == 1 ? "" : "s"));
  }
  if (row.roofline_share) {
    facts.push_back(share_text(*row.roofline_share) + " of the device's ceiling");
  }
  if (row.idle_share && row.host_share) {
    facts.push_back(fmt::format("device idle {}, host {}", share_text(*row.idle_share),
                                share_text(*row.host_share)));
  }
  return join(facts, "; ");
}

std::string breakdown_html(const CellResult& cell) {
  const Track track{0, std::ranges::max(cell.breakdown, {}, &BreakdownRow::share).share};
  std::vector<std::string> rows;
  for (const BreakdownRow& row : cell.breakdown) {
    rows.push_back(bar_row(false, row.layer, share_text(row.share), track.bar("", 0, row.share),
                           row_remark(row)));
    for (const OperatorShare& one : row.operators) {
      if (5 * one.share >= row.share && one.share >= 0.005) {
        rows.back() +=
            bar_row(true, one.name, share_text(one.share), track.bar("", 0, one.share), "");
      }
    }
  }
  return fmt::format("<div class=\"flame\">{}</div>\n{}", flame_html(flame_of(cell.breakdown), 1),
                     bars_html(rows));
}

std::string differences_html(const Comparison& comparison) {
  Track track{0, 0};
  for (const LayerDifference& one : comparison.differences) {
    track = {std::min(track.least, 1.2 * one.extra), std::max(track.most, 1.2 * one.extra)};
    for (const OperatorDifference& inside : one.operators) {
      track = {std::min(track.least, inside.extra), std::max(track.most, inside.extra)};
    }
  }
  const auto row = [&](bool is_sub, const std::string& name, double extra,
                       const Interval& interval) {
    const double low = interval.low.value_or(extra);
    const double high = interval.high.value_or(extra);
    return bar_row(is_sub, name, extra_text(extra),
                   track.bar("zero", 0, 0) + track.bar(extra > 0 ? "loses" : "", 0, extra) +
                       track.bar("span", low, high),
                   interval.low ? fmt::format("{} to {}", extra_text(low), extra_text(high)) : "");
  };
  std::vector<std::string> rows;
  for (const LayerDifference& one : comparison.differences) {
    rows.push_back(row(false, one.layer, one.extra, one.interval));
    for (const OperatorDifference& inside : one.operators | std::views::take(3)) {
      rows.back() += row(true, operator_text(inside, comparison), inside.extra, inside.interval);
    }
  }
  return fmt::format(
      "<h3>{} against {} on {}</h3>\n<p class=\"caption\">{} Of the {} that was measured, {} is "
      "unexplained.</p>\n{}",
      xml_text(comparison.backend), xml_text(comparison.baseline), xml_text(comparison.workload),
      rows.empty() ? "No layer is seen to differ."
                   : "Extra time as a share of the baseline's run, with its 95% interval. Left of "
                     "the line, it wins.",
      extra_text(1 / comparison.speedup - 1), extra_text(comparison.unexplained.value_or(0)),
      rows.empty() ? "" : bars_html(rows));
}

}  // namespace

std::string explanations_html(const std::vector<WorkloadView>& workloads) {
  std::string why;
  std::string where;
  std::size_t explained = 0;
  for (const WorkloadView& workload : workloads) {
    for (const Comparison* comparison : workload.comparisons) {
      why += comparison->unexplained && ++explained <= 4 * kMaxWorkloads
                 ? differences_html(*comparison)
                 : "";
    }
  }
  for (const WorkloadView& workload : workloads | std::views::take(kMaxWorkloads)) {
    for (const CellResult* cell : workload.cells) {
      if (cell->breakdown.size() < 2) {
        continue;
      }
      const std::string title = xml_text(fmt::format("{} on {}", cell->backend, workload.name));
      where += cell == baseline_of(workload)
                   ? fmt::format("<h3>{}</h3>\n{}", title, breakdown_html(*cell))
                   : fmt::format("<details><summary>{}</summary>\n{}</details>\n", title,
                                 breakdown_html(*cell));
    }
  }
  return (why.empty() ? "" : "<h2>Why</h2>\n" + why) +
         (where.empty() ? "" : "<h2>Where the time goes</h2>\n" + where);
}

}  // namespace torchlap::detail
