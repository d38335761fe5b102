#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include <set>

#include "attention/masks.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "run/probes.hpp"

namespace torchlap::detail {
namespace {

using attention::Layout;
using attention::Problem;
using Lengths = std::vector<std::int64_t>;

Lengths gaps_between(const Lengths& offsets) {
  Lengths lengths;
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    lengths.push_back(offsets[i] - offsets[i - 1]);
  }
  return lengths;
}

/// `valid` is bool [batch or 1, length or 1].
Lengths counts_of(const at::Tensor& valid, std::int64_t batch, std::int64_t length) {
  const at::Tensor counts = valid.expand({batch, length}).sum(-1).cpu();
  return {counts.data_ptr<std::int64_t>(), counts.data_ptr<std::int64_t>() + batch};
}

/// A case has no mask, so it keeps how many keys of each sequence any query sees.
Lengths key_lengths(const Problem& p) {
  if (!p.kv_offsets.empty()) {
    return gaps_between(p.kv_offsets);
  }
  if (!p.mask.defined()) {
    return Lengths(p.batch, p.kv_length);
  }
  const at::Tensor seen = attention::detail::keys_left_in(p.mask);
  return counts_of(seen.any(2).any(1), p.batch, p.kv_length);
}

Lengths query_lengths(const Problem& p) {
  if (!p.q_offsets.empty()) {
    return gaps_between(p.q_offsets);
  }
  return p.query_mask.defined() ? counts_of(p.query_mask, p.batch, p.q_length)
                                : Lengths(p.batch, p.q_length);
}

std::string lengths_field(std::string_view name, const Lengths& lengths) {
  std::vector<std::string> parts(lengths.size());
  std::ranges::transform(lengths, parts.begin(),
                         [](std::int64_t length) { return std::to_string(length); });
  return fmt::format(" {}={}", name, join(parts, ":"));
}

std::string case_line(const Problem& p) {
  std::string line =
      fmt::format("attention batch={} heads={} kv_heads={} q={} kv={} dim={} dtype={}", p.batch,
                  p.heads, p.kv_heads, p.q_length, p.kv_length, p.head_dim, dtype_name(p.dtype));
  if (p.causal != attention::Causal::none) {
    line += p.causal == attention::Causal::top_left ? " causal=top_left" : " causal=bottom_right";
  }
  const Lengths keys = key_lengths(p);
  const Lengths queries = query_lengths(p);
  if (keys != Lengths(p.batch, p.kv_length)) {
    line += lengths_field("lengths", keys);
  }
  if (queries != (p.q_length == p.kv_length ? keys : Lengths(p.batch, p.q_length))) {
    line += lengths_field("q_lengths", queries);
  }
  if (p.layout == Layout::paged) {
    line += fmt::format(" page={}", p.block_size);
  }
  return line;
}

/// Runs the cell once with `observe` on each attention call, one call at a time.
void observe_run(BoundCell& cell, const attention::detail::Observer& observe,
                 const std::function<void(const std::function<void()>&)>& around = {}) {
  const attention::Selection selection =
      cell.selection() ? cell.selection() : select_kernel(attention::find_kernel("native").value());
  const attention::Scope scope(selection);
  std::mutex turn;
  selection->observer = [&](const attention::detail::Call& call) {
    const std::scoped_lock lock(turn);
    return observe(call);
  };
  const auto forget = c10::make_scope_exit([&] { selection->observer = nullptr; });
  cell.run_untimed(around);
}

void capture_cases(BoundCell& cell, const fs::path& file, CellResult& result) {
  std::set<std::string> seen;
  if (fs::exists(file)) {
    for (Line& line : nonblank_lines(read_text(file))) {
      seen.insert(std::move(line.text));
    }
  }
  std::string added;
  bool called = false;
  observe_run(cell, [&](const attention::detail::Call& call) {
    called = true;
    if (const auto [line, is_new] = seen.insert(case_line(call.problem)); is_new) {
      added += *line + "\n";
    }
    return call.run();
  });
  append_file(file, added);
  if (!called) {
    result.warnings.emplace_back("there was no attention call to capture");
  }
}

}  // namespace

void probe_attention(BoundCell& cell, c10::Stream stream, const std::filesystem::path& case_file,
                     CellResult& result) {
  if (!case_file.empty()) {
    capture_cases(cell, case_file, result);
  }
  // A kernel case, which counts its FLOPs, is all attention. Mixed runs may have shown the share.
  if (!cell.selection() || cell.selection()->calls == 0 || result.metrics.contains("flops") ||
      result.metrics.contains("attention_share")) {
    return;
  }
  LapLog log(stream, 0);
  Lap lap(log);
  log.begin_run();
  observe_run(
      cell,
      [&](const attention::detail::Call& call) {
        const Lap::Stage stage = lap.stage("attention");
        return call.run();
      },
      [&](const auto& run) {
        const Lap::Stage stage = lap.stage("run");
        run();
      });
  Sample times;
  log.fill(times);
  if (times.stages.size() == 2 && times.stages[0].seconds > 0) {
    result.metrics["attention_share"] = {100 * times.stages[1].seconds / times.stages[0].seconds,
                                         "%"};
  }
}

}  // namespace torchlap::detail
