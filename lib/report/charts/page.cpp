#include "report/charts/page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "report/wording.hpp"
#include "results/finding.hpp"

namespace torchlap::detail {
namespace {

constexpr double kNameGap = 10;

/// Keeps the arithmetic of an axis finite, whatever a stored file holds.
double plottable(double value) { return value > 1e-12 ? std::min(value, 1e18) : 1e-12; }

std::vector<double> even_ticks(const Axis& axis, double least_step) {
  const double decade = std::pow(10, std::floor(std::log10(least_step)));
  const double share = least_step / decade;
  const double step = decade * (share <= 1     ? 1
                                : share <= 2   ? 2
                                : share <= 2.5 ? 2.5
                                : share <= 5   ? 5
                                               : 10);
  std::vector<double> ticks;
  for (auto i = static_cast<std::int64_t>(std::ceil(axis.low / step));
       static_cast<double>(i) * step <= axis.high; ++i) {
    ticks.push_back(static_cast<double>(i) * step);
  }
  return ticks;
}

}  // namespace

Colour series_colour(std::size_t index) {
  constexpr std::array<Colour, 12> kColours{0x0072B2, 0xE69F00, 0x009E73, 0xCC79A7,
                                            0x56B4E9, 0xD55E00, 0x332288, 0x999933,
                                            0x882255, 0x44AA99, 0x663300, 0x000000};
  return kColours.at(index % kColours.size());
}

Colour verdict_colour(Verdict verdict) {
  constexpr std::array<Colour, 4> kColours{0x009E73, 0xD55E00, 0x56B4E9, 0xC3C9D1};
  return kColours.at(static_cast<std::size_t>(verdict));
}

void Extent::add(double value) {
  low = std::min(low, value);
  high = std::max(high, value);
}

Axis Axis::linear(double high, double from, double to) {
  return {.high = high > 0 ? plottable(high) : 1, .from = from, .to = to};
}

Axis Axis::logarithmic(Extent extent, double from, double to) {
  const double low = extent.empty() ? 1 : plottable(extent.low);
  const double high = extent.empty() ? 1 : plottable(extent.high);
  const double slack = std::max(std::pow(high / low, 0.04), 1.01);
  return {.low = low / slack, .high = high * slack, .from = from, .to = to, .log = true};
}

double Axis::at(double value) const {
  value = value > low ? std::min(value, high) : low;
  return std::lerp(
      from, to, log ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low));
}

std::vector<double> Axis::ticks(double gap) const {
  const double share = gap / std::abs(to - from);
  if (!log) {
    return even_ticks(*this, (high - low) * share);
  }
  const double decades = std::log10(high / low);
  if (decades < 0.7) {
    return even_ticks(*this, high * std::log(high / low) * share);
  }
  const int stride = static_cast<int>(std::ceil(decades * share));
  std::vector<double> ticks;
  for (int decade = static_cast<int>(std::floor(std::log10(low))); decade <= std::log10(high);
       ++decade) {
    for (const int digit : {1, 2, 5}) {
      const double tick = digit * std::pow(10, decade);
      if (tick >= low && tick <= high && decade % stride == 0 &&
          (digit == 1 || decades * share < 0.3)) {
        ticks.push_back(tick);
      }
    }
  }
  return ticks;
}

TickText ticks_in(std::string unit) {
  return [unit = std::move(unit)](double value) {
    std::string text = value == 0 ? "0" : format_quantity(value, unit);
    const std::size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
    if (text.find('.') < end) {
      const std::size_t last = text.find_last_not_of('0', end - 1);
      const std::size_t kept = text[last] == '.' ? last : last + 1;
      text.erase(kept, end - kept);
    }
    return text;
  };
}

std::vector<LegendEntry> backend_legend(const Results& results) {
  std::vector<LegendEntry> legend;
  for (const std::string& backend : backends_of(results)) {
    legend.push_back({backend, series_colour(legend.size())});
  }
  return legend;
}

Label verdict_label(const Comparison& comparison, Point at) {
  return {.at = at,
          .text = fmt::format("{}: {}", to_string(comparison.verdict),
                              speedup_text(comparison.speedup)),
          .bold = comparison.verdict == Verdict::faster || comparison.verdict == Verdict::slower};
}

Page::Page(double width, const std::string& title, const std::string& subtitle)
    : drawing_{.title = title, .width = width, .height = 14} {
  add(Label{.at = {kPageMargin, take(26)},
            .text = title,
            .size = 17,
            .bold = true,
            .room = right() - kPageMargin});
  if (!subtitle.empty()) {
    caption(subtitle);
  }
}

double Page::take(double height) {
  drawing_.height += height;
  return drawing_.height - height / 2;
}

void Page::heading(const std::string& text) {
  take(10);
  add(Label{.at = {kPageMargin, take(26)},
            .text = text,
            .size = 13,
            .bold = true,
            .room = right() - kPageMargin});
}

void Page::caption(const std::string& text) {
  add(Label{.at = {kPageMargin, take(18)},
            .text = text,
            .colour = kMutedInk,
            .room = right() - kPageMargin});
}

void Page::legend(const std::vector<LegendEntry>& entries) {
  constexpr double kRoom = 280;
  double x = right();
  double y = 0;
  for (const LegendEntry& entry : entries) {
    const double width = 16 + std::min(text_width(entry.text), kRoom);
    if (x + width > right()) {
      x = kPageMargin;
      y = take(22);
    }
    add(Box{{x, y - 5}, {x + 10, y + 5}, entry.colour});
    add(Label{.at = {x + 16, y}, .text = entry.text, .room = kRoom});
    x += width + 18;
  }
}

void Page::horizontal_axis(const Axis& axis, double height, const TickText& text) {
  for (const double tick : axis.ticks(64)) {
    const double x = axis.at(tick);
    add(Stroke{{{x, top()}, {x, top() + height}}, kGridLine});
    add(Label{.at = {x, top() + height + 10},
              .text = text(tick),
              .anchor = Anchor::middle,
              .colour = kMutedInk,
              .size = 11});
  }
}

void Page::vertical_axis(const Axis& axis, double left, const TickText& text,
                         std::optional<double> end) {
  for (const double tick : axis.ticks(26)) {
    const double y = axis.at(tick);
    add(Stroke{{{left, y}, {end.value_or(right()), y}}, kGridLine});
    add(Label{.at = {left - 6, y},
              .text = text(tick),
              .anchor = Anchor::end,
              .colour = kMutedInk,
              .size = 11});
  }
}

double Page::row(const std::string& name, double left, double height) {
  const double y = take(height);
  add(Label{.at = {left - kNameGap, y},
            .text = name,
            .anchor = Anchor::end,
            .room = left - kNameGap - kPageMargin});
  return y;
}

void Page::status_strip(const CellResult& cell, double left, double y) {
  const bool fault = is_fault(cell.status);
  add(Box{{left - 1, y - 8}, {right(), y + 8}, fault ? 0xFDECEAU : 0xF3F4F6U, cell.reason});
  add(Label{.at = {left + 6, y},
            .text = fmt::format("{}{}{}", to_string(cell.status), cell.reason.empty() ? "" : ": ",
                                first_line(cell.reason)),
            .colour = fault ? kFaultInk : kMutedInk,
            .size = 11,
            .room = right() - left - 12});
}

void Page::figures(const Comparison& comparison, double left, double y) {
  add(verdict_label(comparison, {left, y}));
  add(Label{.at = {right(), y},
            .text = interval_text(comparison.interval),
            .anchor = Anchor::end,
            .colour = kMutedInk,
            .size = 11});
}

void Page::whisker(double from, double to, double y) {
  add(Stroke{{{from, y}, {to, y}}, kInk, 1.2});
  for (const double x : {from, to}) {
    add(Stroke{{{x, y - 4}, {x, y + 4}}, kInk, 1.2});
  }
}

Drawing Page::finish() {
  take(12);
  return std::move(drawing_);
}

void add_whole_run_caption(Page& page, const Results& results) {
  if (pairs_calls(results)) {
    page.caption(
        "Whole runs are noisier than the paired calls that gave the speedups, so do not rank by "
        "these times.");
  }
}

double after_names(const std::vector<std::string>& names, double most) {
  double widest = 0;
  for (const std::string& name : names) {
    widest = std::max(widest, text_width(name));
  }
  return kPageMargin + std::min(widest, most) + kNameGap;
}

}  // namespace torchlap::detail
