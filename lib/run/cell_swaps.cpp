#include "run/cell_swaps.hpp"

#include <fmt/format.h>

#include <set>

#include "calls/layers.hpp"
#include "calls/observer.hpp"
#include "core/files.hpp"
#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "run/bound_cell.hpp"
#include "workers/ranks.hpp"

namespace torchlap::detail {
namespace {

std::string operator_family(const std::string& name) { return name.substr(0, name.find('.')); }

/// What the run calls where a swap's operator was expected.
std::string instead_of_operator(const std::string& target, const std::set<std::string>& called) {
  constexpr std::size_t kFewOperators = 16;
  std::vector<std::string> alike;
  std::ranges::copy_if(called, std::back_inserter(alike), [&](const std::string& name) {
    return operator_family(name) == operator_family(target) ||
           operator_family(name) == operator_family(target) + "_";
  });
  if (called.contains(target)) {
    return "the run calls it only where no swap reaches, as inside a tensor subclass or another "
           "swap";
  }
  if (!alike.empty()) {
    return "the run calls " + join(alike, " and ") + " instead";
  }
  return called.size() > kFewOperators || called.empty()
             ? "the run does not call it on this thread"
             : "the only operators that the run calls, and so that a swap can reach, are " +
                   join({called.begin(), called.end()}, ", ");
}

std::string why_no_call(BoundCell& cell, const Site& site) {
  if (site.latest.declined > 0) {
    return fmt::format("it declined all {}: {}", site.latest.declined, site.first_decline());
  }
  std::set<std::string> called;
  bool ran_compiled_code = false;
  const auto note = [&](const OperatorCall& call) {
    ran_compiled_code = ran_compiled_code || is_compiled_region(call);
    // A package calls some operators from inside libtorch's C interface.
    if (call.name.find("::") != std::string_view::npos &&
        (call.depth == 0 || call.name == operator_family(site.target()))) {
      called.insert(
          fmt::format("{}{}{}", call.name, call.overload.empty() ? "" : ".", call.overload));
    }
  };
  if (!rank_from_environment()) {  // a run that this rank makes alone could wait for ever
    const BoundCell::BackendScope backend_scope(cell);
    cell.run_untimed([&](const auto& run) { observe_operators({note}, run); });
  }
  if (ran_compiled_code) {
    return "the run has code from torch.compile, which does not hold this swap. "
           "torchlap.compiled(model) + swap compiles with it";
  }
  switch (site.replacement->kind) {
    case Replacement::Kind::of_operator:
      return instead_of_operator(site.target(), called);
    case Replacement::Kind::of_layer:
      return "the run calls no torchlap::layer of that name on this thread";
    default:
      return "the run calls no such module on this thread, or only scripted ones, or ones that "
             "have been given a forward of their own";
  }
}

std::string swap_text(const Site& site, SiteCounts counts) {
  std::string text = site.is_compiled_in ? "is compiled in" : "";
  if (counts.taken > 0) {
    text += fmt::format("{} {} of {}", site.is_compiled_in ? ", and uncompiled took" : "took",
                        format_count(counts.taken, "call"), site.target());
  }
  if (site.audited.taken > 0) {
    text += site.checked_calls > 0
                ? fmt::format("; {} were held to the original in fp64", site.checked_calls)
                : "; none could be made again, so the layers and outputs decide";
  }
  return text;
}

}  // namespace

Replacements swaps_of(const Backend& backend) {
  Replacements swaps;
  for (const auto& replacement : backend.replacements) {
    if (replacement->kind != Replacement::Kind::in_sweep) {
      std::erase_if(swaps,
                    [&](const auto& earlier) { return earlier->has_target_of(*replacement); });
      swaps.push_back(replacement);
    }
  }
  return swaps;
}

InstalledSites::InstalledSites(const std::shared_ptr<Sites>& sites, const Params& params,
                               bool is_sample)
    : in_force_(sites) {
  using Routing = Replacement::Routing;
  try {
    for (const std::shared_ptr<Site>& site : sites->all) {
      if (const Replacement& replacement = *site->replacement; replacement.install) {
        installed_.push_back(replacement.install(replacement, params,
                                                 !site->replaces ? Routing::original
                                                 : is_sample     ? Routing::direct
                                                                 : Routing::watched));
      }
    }
  } catch (...) {
    uninstall();
    throw;
  }
}

void InstalledSites::uninstall() {
  while (!installed_.empty()) {  // last first, which a vector's destructor does not promise
    installed_.pop_back();
  }
}

std::optional<std::string> report_swaps(BoundCell& cell, CellResult& result) {
  for (const std::shared_ptr<Site>& site : cell.sites()) {
    const std::string& name = site->replacement->name;
    if (site->latest.taken == 0 && !site->is_compiled_in && !site->was_recorded) {
      return result.status != Status::ok
                 ? std::nullopt
                 : std::optional(fmt::format("{} took no call of {}: {}", name, site->target(),
                                             why_no_call(cell, *site)));
    }
    const SiteCounts counts = site->is_compiled_in ? site->audited : site->latest;
    result.notes["swap " + name] = swap_text(*site, counts);
    result.metrics["swapped_calls"].value += static_cast<double>(counts.taken);
    result.metrics["declined_calls"].value += static_cast<double>(counts.declined);
    if (counts.declined > 0) {
      result.warnings.emplace_back(
          fmt::format("{} declined {} of {} calls, which ran on the original: {}", name,
                      counts.declined, counts.taken + counts.declined, site->first_decline()),
          "declined_calls");
    }
  }
  return std::nullopt;
}

void report_lost_calls(const BoundCell& cell, CellResult& result) {
  for (const std::shared_ptr<Site>& site : cell.sites()) {
    const std::int64_t now = site->latest.taken;
    if (site->is_compiled_in || site->was_recorded || (now > 0 && 2 * now > site->audited.taken)) {
      continue;
    }
    const std::string text = fmt::format(
        "once warm, a run gives {} only {}: TorchScript may have fused the operator, or a graph "
        "replays it",
        site->replacement->name, format_count(now, "call"));
    if (now == 0) {
      result.status = Status::unused;
      result.reason = text;
    } else {
      result.warnings.emplace_back(text, "lost_calls");
    }
  }
}

void save_swapped_calls(BoundCell& cell, std::int64_t number, const std::filesystem::path& folder,
                        CellResult& result) {
  for (const std::shared_ptr<Site>& site : cell.sites()) {
    const std::string& name = site->replacement->name;
    const fs::path file =
        folder / fmt::format("{}.{}.{}.safetensors", file_name_for(result.workload),
                             file_name_for(name), number);
    std::int64_t calls = 0;
    const ObservedSwap observed(*site, [&](const Call& call) {
      if (++calls == number) {
        const OutsideTheModel outside;
        call.save(file);
        result.notes["saved_call of " + name] = file.string();
      }
      return call.run();
    });
    const std::shared_ptr<void> uncompiled = cell.without_compiling();
    cell.run_untimed(follow_layers);
    if (calls < number) {
      result.warnings.emplace_back(
          fmt::format("call {} of {} was not saved: a run makes {}", number, name, calls),
          "unsaved_call");
    }
  }
}

}  // namespace torchlap::detail
