#include "calls/site.hpp"

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <ranges>

#include <torch/csrc/autograd/function.h>
#include "calls/operator_invocation.hpp"
#include "calls/operators.hpp"
#include "calls/swapped_call.hpp"
#include "calls/timed_run.hpp"
#include "timing/device_ops.hpp"

namespace torchlap::detail {
namespace {

/// The sites whose calls this thread is inside, each with its callee.
thread_local std::vector<std::pair<const Site*, const void*>> open_sites;
thread_local std::vector<const Replacement*> traced_replacements;
thread_local bool swaps_layers = false;
/// The path of the innermost open layer, while layers are swapped.
thread_local std::string open_layer_path;

/// libtorch uses this kind of information only in its own tests.
auto kind_of_sites() { return c10::DebugInfoKind::TEST_INFO_2; }

std::span<const std::shared_ptr<Site>> sites_in_force() {
  const auto* sites = dynamic_cast<const Sites*>(c10::ThreadLocalDebugInfo::get(kind_of_sites()));
  return sites == nullptr ? std::span<const std::shared_ptr<Site>>() : sites->all;
}

/// Whether the pattern is the whole path, or its last names.
bool matches_layer(std::string pattern, std::string path) {
  // A wildcard stands for part of one name.
  std::ranges::replace(pattern, '.', '/');
  std::ranges::replace(path, '.', '/');
  for (std::size_t start = 0;; ++start) {
    if (::fnmatch(pattern.c_str(), &path[start], FNM_PATHNAME) == 0) {
      return true;
    }
    if (start = path.find('/', start); start == std::string::npos) {
      return false;
    }
  }
}

/// Whether autograd will pass no gradient back through the call's output to its inputs.
bool cuts_gradients(const Invocation& call) {
  const Tensors outputs = call.outputs();
  if (!c10::GradMode::is_enabled() || outputs.empty() || !outputs.front().is_floating_point() ||
      std::ranges::none_of(call.inputs(), [](const LayerValue& input) {
        return input.tensor.defined() && input.tensor.requires_grad();
      })) {
    return false;
  }
  // libtorch gives this node to a loaded operator that has no formula.
  const auto& node = outputs.front().grad_fn();
  return !outputs.front().requires_grad() || (node && node->name().ends_with("WarnNotImplemented"));
}

/// A layer's weights and state are hidden in its function, so its call cannot be made again.
class LayerInvocation final : public Invocation {
 public:
  LayerInvocation(const PlannedOperator& kernel, Tensors inputs, c10::function_ref<void()> original)
      : kernel_(kernel), inputs_(std::move(inputs)), original_(original) {}

  Decline run_swapped() override {
    Stack stack(inputs_.begin(), inputs_.end());
    Decline decline = run_kernel(kernel_, stack);
    if (!decline) {
      results = tensors_in(stack);
    }
    return decline;
  }
  void run_original() override { original_(); }
  LayerValues inputs() const override {
    LayerValues values;
    for (const at::Tensor& tensor : inputs_) {
      values.push_back({std::to_string(values.size()), tensor});
    }
    return values;
  }
  Tensors outputs() const override { return results.value_or(Tensors()); }

  /// Nothing if the original ran.
  std::optional<Tensors> results;

 private:
  const PlannedOperator& kernel_;
  Tensors inputs_;
  c10::function_ref<void()> original_;
};

}  // namespace

Site::Site(std::shared_ptr<const Replacement> its_replacement, const Params& params,
           bool its_replaces)
    : replacement(std::move(its_replacement)), replaces(its_replaces) {
  const bool is_operator = replacement->kind == Replacement::Kind::of_operator;
  hook_operator(is_operator ? target() : "");
  schema = is_operator ? &schema_of(target()) : nullptr;
  if (replaces) {
    key = fmt::format("{} {}", replacement->serial, replacement->name);
    for (const auto& [name, value] : params.items()) {
      if (std::ranges::count(replacement->parameters, name) > 0) {
        key += fmt::format(" {}={}", name, Params::to_string(value));
      }
    }
    key += ";";
  }
  if (replaces && replacement->plan) {
    planned = replacement->plan({}, params);
  }
}

void Site::take(Invocation& call) {
  open_sites.emplace_back(this, call.callee());
  const auto close = c10::make_scope_exit([] { open_sites.pop_back(); });
  if (swap_mode() == SwapMode::tracing) {
    traced_replacements.push_back(replacement.get());  // also if the kernel throws
    if (!replaces || call.run_swapped()) {
      std::erase(traced_replacements, replacement.get());
      call.run_original();
    }
    return;
  }
  std::optional<TimedCall> timed;
  if (TimedCall::is_wanted(target())) {
    timed.emplace(target(), fmt::format("{} {}", target(), shape_text(call.inputs(), 2)));
  }
  if (!replaces) {
    call.run_original();
    return;
  }
  const Decline decline =
      attempt([&] { return observer ? run_observed(call) : call.run_swapped(); });
  if (!decline) {
    if (recording_device != nullptr && recording_device->is_capturing()) {
      was_recorded = true;
    }
    calls.fetch_add(1, std::memory_order_relaxed);
    return;
  }
  if (declined_++ == 0) {
    const std::scoped_lock lock(mutex_);
    first_decline_ = first_decline_.empty() ? *decline : first_decline_;
  }
  call.run_original();
}

Decline Site::run_observed(Invocation& call) {
  try {
    observer(SwappedCall(target(), call));
    cut_gradients = cut_gradients || cuts_gradients(call);
    return std::nullopt;
  } catch (const Unsupported& declined) {
    return declined.what();
  }
}

std::string Site::first_decline() const {
  const std::scoped_lock lock(mutex_);
  return first_decline_;
}

SitesInForce::SitesInForce(std::shared_ptr<Sites> sites)
    : followed_layers_(swaps_layers), guard_(kind_of_sites(), std::move(sites)) {
  swaps_layers = std::ranges::any_of(sites_in_force(), [](const auto& site) {
    return site->replacement->kind == Replacement::Kind::of_layer;
  });
}

SitesInForce::~SitesInForce() { swaps_layers = followed_layers_; }

Site* find_site(c10::function_ref<bool(const Site&)> matches, const void* callee) {
  if (swap_mode() == SwapMode::off) {
    return nullptr;
  }
  for (const std::shared_ptr<Site>& site : std::views::reverse(sites_in_force())) {
    if (matches(*site) && std::ranges::count(open_sites, std::pair<const Site*, const void*>(
                                                             site.get(), callee)) == 0) {
      return site.get();
    }
  }
  return nullptr;
}

std::string shape_text(const LayerValues& inputs, std::size_t tensors) {
  std::vector<std::string> shapes;
  for (const auto& [name, tensor] : inputs | std::views::take(tensors)) {
    const bool has_sizes = tensor.defined() && !tensor.is_nested();
    shapes.push_back(
        fmt::format("[{}]", fmt::join(has_sizes ? tensor.sizes() : at::IntArrayRef(), "x")));
  }
  return fmt::format("{}", fmt::join(shapes, " "));
}

std::int64_t next_serial() {
  static std::atomic<std::int64_t> made = 0;
  return ++made;
}

void take_call(const Replacement& replacement, Invocation& call) {
  const auto is_its_own = [&](const Site& site) { return site.replacement.get() == &replacement; };
  if (Site* const site = find_site(is_its_own, call.callee())) {
    site->take(call);
  } else {
    call.run_original();
  }
}

bool follows_layers() noexcept { return swaps_layers || layer_watcher() != nullptr; }

std::optional<Tensors> run_layer(std::string_view name, c10::function_ref<Tensors()> inputs,
                                 c10::function_ref<void()> original) {
  std::string& path = open_layer_path;
  const auto close = c10::make_scope_exit([&path, length = path.size()] { path.resize(length); });
  path.append(path.empty() ? "" : ".").append(name);
  Site* const site = find_site([&](const Site& one) {
    return one.replacement->kind == Replacement::Kind::of_layer &&
           matches_layer(one.target(), path);
  });
  if (site == nullptr) {
    original();
    return std::nullopt;
  }
  LayerInvocation call(site->planned, inputs(), original);
  site->take(call);
  return std::move(call.results);
}

void require_results(std::string_view name, const Tensors& given, std::size_t wanted) {
  if (given.size() != wanted) {
    throw Error(fmt::format("the swap of the layer {} gives {} tensors, and must give {}", name,
                            given.size(), wanted));
  }
}

std::string key_of_sites() {
  std::string key;
  for (const std::shared_ptr<Site>& site : sites_in_force()) {
    key += site->key;
  }
  return key;
}

std::vector<const Replacement*> take_traced_replacements() {
  return std::exchange(traced_replacements, {});
}

void note_compiled_run(const Replacement& replacement) {
  for (const std::shared_ptr<Site>& site : sites_in_force()) {
    if (site->replacement.get() == &replacement) {
      site->is_compiled_in = site->ran_compiled = true;
    }
  }
}

std::function<std::shared_ptr<void>()> lend_swaps() {
  struct Lent {
    explicit Lent(std::shared_ptr<Sites> given) : sites(std::move(given)) {}
    SitesInForce sites;
    OperatorsSwapped operators;
  };
  auto sites = std::make_shared<Sites>();
  std::ranges::copy(sites_in_force(), std::back_inserter(sites->all));
  return [sites] { return std::make_shared<Lent>(sites); };
}

}  // namespace torchlap::detail
